"""`headctl status`, `stop` and `track`: HTTP clients of a running headctl.

They use `http.client`, since importing httpx would delay a stop.
"""

import json
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any

from headctl.commands.exit_codes import exit_on_error
from headctl.config.client import Endpoint, load_endpoint
from headctl.service.address import LOOPBACK_BY_WILDCARD_ADDRESS, format_url

TIMEOUT_S = 5


def format_status_summary(target: str, pan_deg: float, tilt_deg: float, fps: float) -> str:
    return f"[{target}; pan {pan_deg:.1f}°, tilt {tilt_deg:.1f}°; {fps:.0f} fps]"


def run_client_command(
    command_name: str, config_path: Path | None, host: str | None, port: int | None, as_json: bool
) -> None:
    with exit_on_error():
        _send_command(load_endpoint(config_path, host=host, port=port), command_name, as_json)


def _send_command(endpoint: Endpoint, command_name: str, as_json: bool) -> None:
    """Call the route /v1/`command_name`, and print the status that it returns."""
    http_method = "GET" if command_name == "status" else "POST"
    base_url = format_url(endpoint.host, endpoint.port)
    host = LOOPBACK_BY_WILDCARD_ADDRESS.get(endpoint.host, endpoint.host)
    headers = {"Authorization": f"Bearer {endpoint.token}"} if endpoint.token else {}
    try:
        with closing(HTTPConnection(host, endpoint.port, timeout=TIMEOUT_S)) as connection:
            if command_name == "track":
                headers |= _get_timestamp_header(connection, headers)
            connection.request(http_method, f"/v1/{command_name}", headers=headers)
            response = connection.getresponse()
            text = response.read().decode()
        body = json.loads(text)
    except (OSError, HTTPException, ValueError) as error:
        raise OSError(
            f"no response from headctl at {base_url} ({error}): check that `headctl run` is running"
        ) from None
    if not 200 <= response.status < 300:
        raise OSError(f"{base_url} returned HTTP {response.status}: {body.get('detail')}")
    status_line = _format_status(body)
    print(text if as_json else status_line)


def _get_timestamp_header(connection: HTTPConnection, headers: dict[str, str]) -> dict[str, str]:
    """Return the server's time as a header, so that a request delayed past its timeout expires."""
    connection.request("GET", "/healthz", headers=headers)
    response = connection.getresponse()
    response.read()
    server_time = response.getheader("X-Clock")
    return {"X-Issued-At": server_time} if server_time else {}


def _format_status(status: dict[str, Any]) -> str:
    error_text = "" if status["error_px"] is None else f", error {status['error_px']:.1f} px"
    messages = "; ".join([status["reason"], *status["warnings"]])
    summary = format_status_summary(status["target"], fps=status["fps"], **status["pose"])
    return f"{status['mode']}{error_text}: {messages} {summary}"
