"""Read JPEGs over HTTP, from an MJPEG stream or by polling a snapshot URL."""

import re
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import unquote, urlsplit

import httpx

from firmware_bridge.transports.base import LoginError
from headctl.vision.cameras.jpeg import Jpeg
from headctl.vision.cameras.jpeg_parser import JpegStreamParser

SNAPSHOT_MEDIA_TYPES = ("image/jpeg", "image/jpg")
STREAM_MEDIA_TYPE_KEYWORDS = ("multipart/", "mjpeg", "motion-jpeg")
MAX_REDIRECT_COUNT = 5
MAX_CHUNK_BYTES = 2**19
REQUEST_HEADERS = {"Connection": "close", "User-Agent": "headctl"}


class CameraClient:
    """An HTTP client that makes one login attempt for each request.

    It uses httpx's transport directly, since `httpx.Client` logs each URL.
    """

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        host_and_port = parts.netloc.rpartition("@")[2]
        self._url = httpx.URL(parts._replace(netloc=host_and_port).geturl())
        self._credentials = None
        if parts.username is not None:
            self._credentials = unquote(parts.username), unquote(parts.password or "")
        self._auth: httpx.Auth | None = None  # for the scheme of the camera's last challenge
        self._transport = httpx.HTTPTransport(verify=False)  # camera certificates are self-signed

    def send_get_request(self, timeout_s: float) -> httpx.Response:
        """Follow redirects, and return a successful response with its body unread."""
        url = self._url
        for _ in range(MAX_REDIRECT_COUNT):
            extensions = {"timeout": httpx.Timeout(timeout_s).as_dict()}
            request = httpx.Request("GET", url, headers=REQUEST_HEADERS, extensions=extensions)
            if self._credentials and url.host == self._url.host:
                response = self._send_with_login(request, self._credentials)
            else:
                response = self._transport.handle_request(request)
            if response.is_success:
                return response
            response.close()
            if not response.has_redirect_location:
                break
            url = url.join(response.headers["Location"])
        status = response.status_code
        if status == 401 or (status == 403 and (self._credentials or self._url.query)):
            raise LoginError(f"the server refuses the login, with HTTP status {status}")
        raise OSError(f"the server responds with HTTP status {status}")

    def _send_with_login(
        self, request: httpx.Request, credentials: tuple[str, str]
    ) -> httpx.Response:
        """Send `request`, and answer a challenge unless `credentials` have already failed it."""
        if self._auth:
            request = next(self._auth.auth_flow(request))
        response = self._transport.handle_request(request)
        challenges = response.headers.get_list("WWW-Authenticate")
        has_digest = any(challenge.lower().startswith("digest ") for challenge in challenges)
        if response.status_code != 401 or (self._auth and not has_digest):
            return response
        if self._auth:
            sent_nonce = _parse_nonce(request.headers["Authorization"])
            if sent_nonce == _parse_nonce(" ".join(challenges)):
                return response
        response.close()
        self._auth = httpx.DigestAuth(*credentials) if has_digest else httpx.BasicAuth(*credentials)
        auth_flow = self._auth.auth_flow(request)
        request = next(auth_flow)
        if has_digest:
            response.request = request
            request = auth_flow.send(response)
        return self._transport.handle_request(request)


def _parse_nonce(header: str) -> str | None:
    match = re.search(r'\bnonce="([^"]*)"', header)
    return match[1] if match else None


class HttpJpegReader:
    """Reads frames from one URL. No error message includes the URL, which may hold a password."""

    def __init__(self, url: str, fps: float, open_timeout_s: float, read_timeout_s: float) -> None:
        self._snapshot_interval_s = 1 / fps
        self._timeout_s = open_timeout_s  # until the first frame
        self._read_timeout_s = read_timeout_s
        with _translate_http_errors():
            self._client = CameraClient(url)
        self._send_request()

    @property
    def has_jpegs(self) -> bool:
        return self.media_type in SNAPSHOT_MEDIA_TYPES or any(
            keyword in self.media_type for keyword in STREAM_MEDIA_TYPE_KEYWORDS
        )

    def read_jpeg(self, reduction: int) -> Jpeg:
        """Return the next JPEG that decodes at `reduction`."""
        deadline_s = time.perf_counter() + self._timeout_s
        while time.perf_counter() < deadline_s:
            if jpeg := self._parser.pop_jpeg():
                if jpeg.decode_image(reduction) is not None:
                    self._timeout_s = self._read_timeout_s
                    return jpeg
            elif chunk := self._receive_chunk():
                self._parser.append_bytes(chunk)
            elif self.media_type in SNAPSHOT_MEDIA_TYPES:
                self._request_next_snapshot()
            else:
                raise OSError("the stream has ended")
        raise OSError(f"no complete JPEG within {self._timeout_s:g} s")

    def close(self) -> None:
        self._response.close()

    def _send_request(self) -> None:
        self._request_time_s = time.perf_counter()
        self._parser = JpegStreamParser()
        with _translate_http_errors():
            self._response = self._client.send_get_request(self._timeout_s)
        self._chunks = self._response.iter_raw()
        self._socket: socket.socket | None = None  # set once the body is read from it directly
        content_type = self._response.headers.get("Content-Type", "")
        self.media_type = content_type.split(";")[0].strip().lower()

    def _request_next_snapshot(self) -> None:
        self.close()
        next_request_time_s = self._request_time_s + self._snapshot_interval_s
        time.sleep(max(next_request_time_s - time.perf_counter(), 0))
        self._send_request()

    def _receive_chunk(self) -> bytes:
        """Return the next bytes of the body, or b"" at its end."""
        if self._socket:
            return self._socket.recv(MAX_CHUNK_BYTES)
        with _translate_http_errors():
            try:
                chunk = next(filter(None, self._chunks), b"")
            except httpx.RemoteProtocolError:  # a truncated body loses only its own JPEG
                return b""
        # A body with neither header is the rest of the connection's bytes, and httpx has returned
        # all that it buffered. The socket, which keeps its timeout, is several times cheaper.
        headers = self._response.headers
        if chunk and "Content-Length" not in headers and "Transfer-Encoding" not in headers:
            self._socket = self._response.extensions["network_stream"].get_extra_info("socket")
        return chunk


@contextmanager
def _translate_http_errors() -> Iterator[None]:
    """Convert httpx's exceptions to OSError, with messages that omit the URL."""
    try:
        yield
    except httpx.ConnectError as error:
        raise OSError(re.sub(r"^\[.*?\] ", "", str(error))) from None
    except httpx.TimeoutException:
        raise OSError("timed out") from None
    except (KeyError, NotImplementedError):
        raise OSError("the server's Digest authentication variant is not supported") from None
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        raise OSError(type(error).__name__) from None
