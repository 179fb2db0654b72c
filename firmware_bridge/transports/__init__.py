"""Serial ports, sockets and I²C buses."""
