"""Test an RTSP camera's credentials once, since OpenCV does not report why an open has failed."""

import base64
import hashlib
import secrets
import socket
import ssl
from contextlib import ExitStack, suppress
from http.client import HTTPException, parse_headers
from urllib.parse import unquote, urlsplit
from urllib.request import parse_http_list, parse_keqv_list

from firmware_bridge.transports.base import LoginError

DEFAULT_PORTS = {"rtsp": 554, "rtsps": 322}
MAX_LINE_BYTES = 4096
MAX_BODY_BYTES = 2**16
DIGEST_PREFIX = "digest "
NONCE_COUNT = "00000001"  # each nonce is used once


def check_rtsp_login(url: str, timeout_s: float) -> None:
    """Raise LoginError if DESCRIBE gets status 401, or OSError if the camera is unreachable.

    Any other response is left for FFmpeg to handle.
    """
    parts = urlsplit(url)
    port = parts.port or DEFAULT_PORTS[parts.scheme]
    host = f"[{parts.hostname}]" if ":" in str(parts.hostname) else parts.hostname
    uri = parts._replace(netloc=f"{host}:{port}").geturl()  # in FFmpeg's format
    with ExitStack() as stack:
        try:
            connection = stack.enter_context(
                socket.create_connection((parts.hostname, port), timeout_s)
            )
        except OSError as error:
            raise OSError(error.strerror or "timed out") from None
        is_refused = False
        with suppress(OSError, HTTPException, ValueError, LookupError):
            if parts.scheme == "rtsps":
                connection = stack.enter_context(_wrap_in_tls(connection))
            challenges = _send_describe_request(connection, uri, "CSeq: 1")
            if challenges and parts.username is not None:
                authorization = _make_authorization(
                    challenges, uri, unquote(parts.username), unquote(parts.password or "")
                )
                challenges = _send_describe_request(
                    connection, uri, f"CSeq: 2\r\nAuthorization: {authorization}"
                )
            is_refused = challenges is not None
    if is_refused:
        raise LoginError("the server refuses the login, with RTSP status 401")


def _wrap_in_tls(connection: socket.socket) -> ssl.SSLSocket:
    """Start TLS without verification, since camera certificates are self-signed."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context.wrap_socket(connection)


def _send_describe_request(connection: socket.socket, uri: str, headers: str) -> list[str] | None:
    """Return the challenges of a response with status 401, or None for any other status."""
    connection.sendall(
        f"DESCRIBE {uri} RTSP/1.0\r\n{headers}\r\nAccept: application/sdp\r\n\r\n".encode()
    )
    with connection.makefile("rb") as response:
        status = response.readline(MAX_LINE_BYTES).split()[1]
        response_headers = parse_headers(response)
        response.read(min(int(response_headers.get("Content-Length", 0)), MAX_BODY_BYTES))
    return response_headers.get_all("WWW-Authenticate", []) if status == b"401" else None


def _make_authorization(challenges: list[str], uri: str, user: str, password: str) -> str:
    """Return the Authorization header's value. Prefer MD5 Digest, then any Digest, then Basic."""
    digest_challenges = [
        parse_keqv_list(parse_http_list(challenge[len(DIGEST_PREFIX) :]))
        for challenge in challenges
        if challenge.lower().startswith(DIGEST_PREFIX)
    ]
    if not digest_challenges:
        return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()
    preferred_challenge = min(
        digest_challenges, key=lambda challenge: challenge.get("algorithm", "MD5").upper() != "MD5"
    )
    return _make_digest_authorization(preferred_challenge, uri, user, password)


def _make_digest_authorization(
    challenge: dict[str, str], uri: str, user: str, password: str
) -> str:
    """Sign the absolute `uri`, as RFC 2326 requires. httpx's Digest signs only the path."""
    algorithm = challenge.get("algorithm", "MD5")

    def hash_fields(*fields: str) -> str:
        return hashlib.new(algorithm.replace("-", ""), ":".join(fields).encode()).hexdigest()

    quoted_fields = {"username": user}
    for name in ("realm", "nonce", "opaque", "algorithm"):
        if name in challenge:
            quoted_fields[name] = challenge[name]
    nonce_fields = [challenge["nonce"]]
    unquoted_parameters = []
    if "qop" in challenge:
        quoted_fields["cnonce"] = secrets.token_hex(8)
        nonce_fields += [NONCE_COUNT, quoted_fields["cnonce"], "auth"]
        unquoted_parameters = ["qop=auth", f"nc={NONCE_COUNT}"]
    credentials_hash = hash_fields(user, challenge["realm"], password)
    request_hash = hash_fields("DESCRIBE", uri)
    quoted_fields["uri"] = uri
    quoted_fields["response"] = hash_fields(credentials_hash, *nonce_fields, request_hash)
    quoted_parameters = [f'{name}="{value}"' for name, value in quoted_fields.items()]
    return "Digest " + ", ".join(quoted_parameters + unquoted_parameters)
