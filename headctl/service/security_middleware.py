"""Access control for every request, since the service exposes a camera and motors to a network.

The checks run in this order: the Host, Origin and Sec-Fetch-Site headers; the token; the body size.
"""

import base64
import secrets
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from headctl.service.address import is_loopback

PAGE_DIRECTORY = Path(__file__).with_name("page")
PUBLIC_PATHS = ("/healthz", "/page/style.css")  # the token form uses the stylesheet
MAX_BODY_BYTES = 1_000_000
SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data: blob:; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",  # an <img> on another site sends no Origin
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class SecurityMiddleware:
    def __init__(self, app: ASGIApp, token: str | None, allowed_hosts: Iterable[str]) -> None:
        self._app = app
        self._token = token
        self._allowed_hosts = {host.lower() for host in allowed_hosts}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        connection = HTTPConnection(scope)
        connection.state.arrival_s = time.perf_counter()
        # A rejection or a login redirect, which is sent without calling the application.
        response = self._check_host_and_origin(connection) or self._authenticate_request(connection)
        if scope["type"] == "websocket":
            if response is None:
                await self._app(scope, receive, send)
            else:
                await send({"type": "websocket.close"})
        elif response is None:
            await self._forward_http_request(connection, receive, _add_response_headers(send))
        else:
            await response(scope, receive, _add_response_headers(send))

    async def _forward_http_request(
        self, connection: HTTPConnection, receive: Receive, send: Send
    ) -> None:
        """Buffer the body and call the application, or respond with 413 if it is too large."""
        scope = connection.scope
        body = await _read_body(connection, receive)
        if body is None:
            response = _create_error_response(413, "the body is over the limit of 1 MB")
            await response(scope, receive, send)
            return
        # Origin has been checked, so a client such as `curl -d` need not declare its body as JSON.
        MutableHeaders(scope=scope)["content-type"] = "application/json"
        buffered_messages: list[Message] = [{"type": "http.request", "body": body}]

        async def receive_message() -> Message:
            return buffered_messages.pop() if buffered_messages else await receive()

        await self._app(scope, receive_message, send)

    def _check_host_and_origin(self, connection: HTTPConnection) -> Response | None:
        """Return a 403 response for an unknown Host or a cross-site request, or else None."""
        headers = connection.headers
        host = headers.get("host", "").lower()
        origin = headers.get("origin")
        hostname = _parse_hostname(host)
        server_address, _ = connection.scope.get("server") or (None, None)
        if not (
            is_loopback(hostname) or hostname == server_address or hostname in self._allowed_hosts
        ):
            return _create_error_response(
                403, "the Host header is not allowed: add its host name to allowed_hosts"
            )
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            return _create_error_response(
                403, "the Origin header differs from Host: other sites may not use this head"
            )
        is_page_navigation = (
            connection.scope["path"] == "/" and headers.get("sec-fetch-dest") == "document"
        )
        if headers.get("sec-fetch-site") in ("cross-site", "same-site") and not is_page_navigation:
            return _create_error_response(
                403, "the Sec-Fetch-Site header names another site: it may not use this head"
            )
        return None

    def _authenticate_request(self, connection: HTTPConnection) -> Response | None:
        """Return None if the request may proceed, a redirect for a login, or a 401 response."""
        path = connection.scope["path"]
        if self._token is None or path in PUBLIC_PATHS:
            return None
        # A browser cannot add a header to an image or a WebSocket request, so it gets a cookie.
        cookie_name = _get_cookie_name(connection)
        if path == "/" and any(map(self._is_valid_token, _parse_query_tokens(connection))):
            redirect = RedirectResponse("/", status_code=303)
            redirect.set_cookie(
                cookie_name, quote(self._token, safe=""), httponly=True, samesite="lax"
            )
            return redirect
        header_token = _parse_authorization_token(connection.headers.get("authorization", ""))
        if self._is_valid_token(header_token or unquote(connection.cookies.get(cookie_name, ""))):
            return None
        return _create_unauthorised_response(connection)

    def _is_valid_token(self, token: str) -> bool:
        return secrets.compare_digest(token.encode(errors="replace"), (self._token or "").encode())


def _add_response_headers(send: Send) -> Send:
    """Wrap `send`, so that the response has `SECURITY_HEADERS` and the server's clock."""

    async def send_with_headers(message: Message) -> None:
        if message["type"] == "http.response.start":
            clock_header = {"X-Clock": f"{time.perf_counter():.6f}"}
            MutableHeaders(scope=message).update(SECURITY_HEADERS | clock_header)
        await send(message)

    return send_with_headers


def _create_error_response(status_code: int, detail: str) -> Response:
    return JSONResponse({"detail": detail}, status_code)


def _create_unauthorised_response(connection: HTTPConnection) -> Response:
    """Return a 401 response: the token form for the page, and a JSON error for any other path."""
    is_page = connection.scope["path"] == "/"
    response: Response
    if is_page:
        has_token = bool(connection.query_params.get("token"))
        message = "That token is wrong." if has_token else "This head needs its token."
        template = (PAGE_DIRECTORY / "token.html").read_text()
        response = HTMLResponse(template.format(message=message), status_code=401)
    else:
        response = _create_error_response(
            401, "send the token as `Authorization: Bearer`, or open /?token=TOKEN"
        )
    # A Basic challenge would make a browser show its password dialog over the page.
    is_browser = is_page or _get_cookie_name(connection) in connection.cookies
    response.headers["WWW-Authenticate"] = "Bearer" if is_browser else 'Basic realm="headctl"'
    return response


def _get_cookie_name(connection: HTTPConnection) -> str:
    """Return a name that includes the server's port, since cookies are not scoped by port."""
    _, port = connection.scope.get("server") or (None, 0)
    return f"headctl-{port}"


def _parse_hostname(host_header: str) -> str:
    """Return the host name without its port, or "" if the header is malformed."""
    if "@" in host_header:
        return ""
    try:
        return urlsplit(f"//{host_header}").hostname or ""
    except ValueError:
        return ""


def _parse_query_tokens(connection: HTTPConnection) -> tuple[str, ...]:
    """Return each possible decoding of `?token=`, since a user may not have URL-encoded it."""
    decoded_token = connection.query_params.get("token", "")
    raw_token = connection.scope["query_string"].decode("latin-1").removeprefix("token=")
    return decoded_token.strip(), decoded_token.replace(" ", "+"), raw_token


def _parse_authorization_token(authorization: str) -> str:
    """Return a Bearer token or a Basic password, or "" if the header has neither."""
    scheme, _, credentials = authorization.partition(" ")
    if scheme.lower() == "basic":  # for a client that takes only a URL; the user name is ignored
        with suppress(ValueError):
            return base64.b64decode(credentials).decode().partition(":")[2]
    return credentials.strip() if scheme.lower() == "bearer" else ""


async def _read_body(connection: HTTPConnection, receive: Receive) -> bytes | None:
    """Return the whole body, or None as soon as it is known to exceed `MAX_BODY_BYTES`."""
    if int(connection.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        return None
    body = bytearray()
    has_more_body = True
    while has_more_body and len(body) <= MAX_BODY_BYTES:
        message = await receive()
        body += message.get("body", b"")
        has_more_body = message.get("more_body", False)
    return bytes(body) if len(body) <= MAX_BODY_BYTES else None
