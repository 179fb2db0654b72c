"""MJPEG and snapshot cameras, against a local HTTP server with the quirks of real ones."""

import base64
import hashlib
import threading
import time
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import parse_http_list, parse_keqv_list

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from firmware_bridge.transports.base import LoginError
from headctl.bench.harness.processes import wait_until
from headctl.config.urls import redact_url
from headctl.vision.cameras.frame_grabber import FrameGrabber
from headctl.vision.cameras.jpeg_parser import JpegStreamParser
from headctl.vision.cameras.live import LiveCamera
from sim.devices.digest import check_authorization, make_challenge

MULTIPART_MEDIA_TYPE = "multipart/x-mixed-replace;boundary=b"


def make_jpeg(level, shape=(48, 64)):
    noise = np.random.default_rng(level).integers(0, 9, (*shape, 3), dtype=np.uint8)
    return cv2.imencode(".jpg", noise + level)[1].tobytes()


def make_multipart_part(body):
    return b"Content-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)


def make_delimited_part(body):
    return b"--b\r\n%b\r\n" % make_multipart_part(body)


@contextmanager
def run_camera_server(media_type, *chunks, challenge=None, is_authorised=lambda header: True):
    """Serve `chunks` for each request. Yield the host and port, and the list of requested paths."""
    requested_paths = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            requested_paths.append(self.path)
            if is_authorised(self.headers.get("Authorization", "")):
                self.send_response(200)
                self.send_header("Content-Type", media_type)
            else:
                self.send_response(401)
                self.send_header("WWW-Authenticate", challenge)
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            with suppress(ConnectionError):
                for chunk in (*chunks, b""):
                    self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}", requested_paths
        finally:
            server.shutdown()


def read_brightness_levels(url, frame_count):
    """Return the mean level of each frame, rounded to a multiple of 10."""
    with closing(LiveCamera(url)) as camera:
        camera.open()
        return [round(camera.read().mean(), -1) for _ in range(frame_count)]


def test_truncated_empty_or_padded_jpeg_does_not_affect_other_frames():
    bodies = [
        b"",
        make_jpeg(10),
        make_jpeg(20)[:900],
        make_jpeg(30),
        b"",
        make_jpeg(40) + bytes(99),
        make_jpeg(50)[:30],
        make_jpeg(60),
    ]
    parts = [make_delimited_part(body) for body in bodies]
    with run_camera_server(MULTIPART_MEDIA_TYPE, *parts) as (host, requested_paths):
        assert read_brightness_levels(f"http://{host}/", 4) == [10, 30, 40, 60]
    assert len(requested_paths) == 1


def test_esp32_cam_stream_with_trailing_boundaries_is_decoded():
    parts = [make_multipart_part(make_jpeg(level)) + b"\r\n--b\r\n" for level in (10, 20)]
    with run_camera_server(MULTIPART_MEDIA_TYPE, *parts) as (host, _):
        assert read_brightness_levels(f"http://{host}/stream", 2) == [10, 20]


def test_snapshot_url_is_polled_for_each_frame():
    with run_camera_server("image/jpeg", make_jpeg(10)) as (host, requested_paths):
        assert read_brightness_levels(f"http://{host}/now.jpg?size=a b", 3) == [10] * 3
    assert requested_paths == ["/now.jpg?size=a%20b"] * 3


@pytest.mark.parametrize("media_type", ["text/html", "image/png"])
def test_unsupported_media_type_is_named_in_the_error(media_type):
    with run_camera_server(media_type, b"x") as (host, _), pytest.raises(OSError, match=media_type):
        read_brightness_levels(f"http://{host}/", 1)


def is_valid_basic_login(header):
    return header == "Basic " + base64.b64encode(b"me:a#/b%zz").decode()


def is_valid_digest_login(header):
    def compute_md5(text):
        return hashlib.md5(text.encode()).hexdigest()

    fields = parse_keqv_list(parse_http_list(header.removeprefix("Digest ")))
    credentials_hash = compute_md5("me:cam:a#/b%zz")
    request_hash = compute_md5("GET:/?p=s3cret")
    return fields.get("response") == compute_md5(f"{credentials_hash}:1:{request_hash}")


@pytest.mark.parametrize(
    ("scheme", "is_authorised"),
    [("Basic", is_valid_basic_login), ("Digest", is_valid_digest_login)],
    ids=["basic", "digest"],
)
def test_encoded_password_authenticates_and_wrong_password_is_redacted(scheme, is_authorised):
    challenge = f'{scheme} realm="cam", nonce="1"'
    with run_camera_server(
        "image/jpeg", make_jpeg(10), challenge=challenge, is_authorised=is_authorised
    ) as (host, _):
        assert read_brightness_levels(f"http://me:a%23%2Fb%zz@{host}/?p=s3cret", 8) == [10] * 8
        with pytest.raises(OSError, match=r"401.*percent-encoding") as error_info:
            read_brightness_levels(f"http://me:s3cret@{host}/?p=s3cret", 1)
    assert "s3cret" not in str(error_info.value)


@given(st.lists(st.integers(0, 700) | st.integers(0, 2000), max_size=6), st.integers(1, 999))
def test_parser_returns_every_complete_jpeg_for_any_truncation_and_chunk_size(
    truncated_lengths, chunk_size
):
    thumbnail = make_jpeg(5, (8, 8))
    plain_jpeg = make_jpeg(10)
    exif_segment = b"\xff\xe1" + (len(thumbnail) + 2).to_bytes(2) + thumbnail
    complete_jpeg = plain_jpeg[:2] + exif_segment + plain_jpeg[2:]
    stream = b""
    for length in truncated_lengths:
        truncated_jpeg = plain_jpeg[: length % (len(plain_jpeg) - 1)]
        stream += make_delimited_part(truncated_jpeg) + make_delimited_part(complete_jpeg)
    parser = JpegStreamParser()
    parsed_jpegs = []
    for offset in range(0, len(stream), chunk_size):
        parser.append_bytes(stream[offset : offset + chunk_size])
        parsed_jpegs += [jpeg.data for jpeg in iter(parser.pop_jpeg, None)]
    assert parsed_jpegs.count(complete_jpeg) == len(truncated_lengths)


def test_parser_rejects_an_oversized_jpeg_before_decoding():
    # The precision, height and width in the start-of-frame segment.
    oversized_jpeg = make_jpeg(10).replace(b"\x08\x00\x30\x00\x40", b"\x08\x70\x00\x70\x00")
    parser = JpegStreamParser()
    parser.append_bytes(oversized_jpeg)
    with pytest.raises(OSError, match="4096×2160"):
        parser.pop_jpeg()


@pytest.mark.parametrize(
    ("url", "expected_name"),
    [
        ("rtsp://admin:s3cret@cam:554/live", "rtsp://cam:554"),
        ("rtsp://admin:s3@cret@cam/live", "rtsp://cam"),
        ("rtsp://admin:s3@cret/x@cam/live", "rtsp://…"),
        ("rtsp://admin:123/x@cam/live", "rtsp://…"),
        ("http://cam/video?loginpas=s3cret", "http://cam"),
        ("http://cam?u=a&p=s3cret", "http://cam"),
        ("http://cam/video?password=s3@cret", "http://cam"),
        ("rtsps://cam:7441/s3cret", "rtsps://cam:7441"),
    ],
)
def test_redacted_url_keeps_only_the_scheme_host_and_port(url, expected_name):
    assert redact_url(url) == expected_name


class Account:
    """A login for `me` that counts failures. `scheme` is "Basic" or a Digest algorithm."""

    def __init__(self, scheme, password="right"):
        self.scheme = scheme
        self.password = password
        self.failed_login_count = 0
        self.challenge = "Basic" if scheme == "Basic" else make_challenge(scheme)

    def check_login(self, header):
        if self.scheme == "Basic":
            token = base64.b64encode(f"me:{self.password}".encode()).decode()
            is_valid = header == f"Basic {token}"
        else:
            is_valid = check_authorization(header, "GET", "me", self.password, self.scheme)
        if header and not is_valid:
            self.failed_login_count += 1
        return is_valid

    def run_server(self):
        return run_camera_server(
            "image/jpeg", make_jpeg(10), challenge=self.challenge, is_authorised=self.check_login
        )


@pytest.mark.parametrize("scheme", ["Basic", "MD5", "SHA-256"])
def test_each_login_scheme_works_and_a_wrong_password_makes_one_attempt(scheme):
    account = Account(scheme)
    with account.run_server() as (host, _):
        assert read_brightness_levels(f"http://me:right@{host}/", 3) == [10] * 3
        with (
            closing(FrameGrabber(LiveCamera(f"http://me:wrong@{host}/"))) as grabber,
            pytest.raises(LoginError),
        ):
            grabber.start()
    assert account.failed_login_count == 1


@pytest.mark.parametrize("scheme", ["Basic", "MD5"])
def test_grabber_backs_off_for_minutes_after_the_password_changes(scheme):
    account = Account(scheme)
    with (
        account.run_server() as (host, _),
        closing(FrameGrabber(LiveCamera(f"http://me:right@{host}/"))) as grabber,
    ):
        grabber.start()
        account.password = "other"
        wait_until(lambda: "5 minutes" in str(grabber.fault))
        time.sleep(1)  # four times the retry delay for other errors
    assert account.failed_login_count == 1
