"""The controller: a function of time, sightings and requests. No I/O, threads or clock."""
