"""Authenticate to an ONVIF camera in one attempt, compensating for the offset of its clock."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from typing import Any

import aiohttp
from onvif import ONVIFCamera
from onvif.exceptions import ONVIFError
from zeep.exceptions import Error as ZeepError

LOGIN_FAULT_PATTERN = re.compile(
    rb"(?i)not ?authori[sz]ed|unauthori[sz]ed|FailedAuthentication|InvalidSecurity"
)
POSIX_TIME_ZONE_PATTERN = re.compile(
    r"(?:<[^>]*>|[A-Za-z]+)(?P<sign>[+-]?)(?P<hours>\d{1,2})(?::(?P<minutes>\d\d))?"
)
CLOCK_TOLERANCE = timedelta(seconds=3)
# A clock offset is taken for a time zone if it is within ZONE_TOLERANCE of a multiple of ZONE_STEP.
ZONE_STEP = timedelta(minutes=15)
ZONE_TOLERANCE = timedelta(minutes=2)
MAX_ZONE_OFFSET = timedelta(hours=14)


class CredentialsRefusedError(Exception):
    """A login failure. LoginError is an OSError, which aiohttp would make a connection error."""


class ChallengeReceivedError(Exception):
    """Aborts a request that was sent only to get the camera's Digest challenge."""


class OnvifLogin:
    """Sends a UsernameToken, and HTTP Digest if offered. After a refusal, it sends neither."""

    def __init__(self, host: str, port: int, user: str, password: str) -> None:
        self._camera_arguments = host, port, user, password
        digest_middleware = aiohttp.DigestAuthMiddleware(user, password)
        self._session = aiohttp.ClientSession(middlewares=[digest_middleware, self._guard_request])
        self._cameras: list[Any] = []
        self._clock_offsets: list[timedelta] = []
        self._is_probing = False  # for a Digest challenge, without sending credentials
        self._is_refused = False
        self._has_logged_in = False
        self._has_digest = False
        self._digest_retry_count = 0

    async def connect_camera(self) -> Any:
        """Return an ONVIFCamera with services and profiles, or raise CredentialsRefusedError."""
        device_service = await self._create_camera(timedelta()).create_devicemgmt_service()
        self._is_probing = True
        with suppress(ChallengeReceivedError, ONVIFError, ZeepError):
            await device_service.authless_GetDeviceInformation()
        self._is_probing = False
        self._clock_offsets = await self._read_clock_offsets()
        clock_offsets = self._clock_offsets[:1] if self._has_digest else self._clock_offsets
        for clock_offset in clock_offsets:
            self._is_refused = False
            with suppress(CredentialsRefusedError):
                camera = self._create_camera(clock_offset)
                await camera.update_xaddrs()
                media_service = await camera.create_media_service()
                camera.profiles = await media_service.GetProfiles()
                self._has_logged_in = True
                return camera
        raise CredentialsRefusedError

    async def has_clock_changed(self) -> bool:
        """Return True if either clock has stepped since `connect`, which invalidates tokens."""
        clock_offsets = await self._read_clock_offsets()
        return abs(clock_offsets[-1] - self._clock_offsets[-1]) > CLOCK_TOLERANCE

    async def close(self) -> None:
        for camera in self._cameras:
            await camera.close()
        await self._session.close()

    def _create_camera(self, clock_offset: timedelta) -> Any:
        """Return a client that uses this login's session, and adds `clock_offset` to timestamps."""
        session = self._session

        class SharedSessionCamera(ONVIFCamera):  # type: ignore[misc]
            async def create_onvif_service(self, *args: Any, **kwargs: Any) -> Any:
                self.dt_diff = clock_offset
                service = await super().create_onvif_service(*args, **kwargs)
                service.transport.session = session
                return service

        # With nat_override, credentials are sent only to the host that the user configured.
        camera = SharedSessionCamera(*self._camera_arguments, no_cache=True, nat_override=True)
        self._cameras.append(camera)
        return camera

    async def _read_clock_offsets(self) -> list[timedelta]:
        device_service = await self._cameras[0].create_devicemgmt_service()
        try:
            reply = await device_service.authless_GetSystemDateAndTime()
            return list_clock_offsets(reply, datetime.now(UTC))
        except (ONVIFError, ZeepError, CredentialsRefusedError, ValueError):
            if self._is_refused and not self._has_logged_in:
                raise CredentialsRefusedError from None
            return self._clock_offsets or [timedelta()]

    async def _guard_request(
        self, request: aiohttp.ClientRequest, send_request: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """Send `request`, unless it has credentials and the camera has already refused them.

        This client middleware runs inside the Digest one, so it gets every request that is sent.
        """
        has_digest = "Authorization" in request.headers
        if has_digest:
            self._has_digest = True
            if self._is_probing:
                raise ChallengeReceivedError
        has_token = await _has_username_token(request)
        has_credentials = has_digest or has_token
        if self._is_refused and has_credentials:
            raise CredentialsRefusedError
        response = await send_request(request)
        if not (await _is_unauthorised(response) and has_credentials):
            self._digest_retry_count = 0
            return response
        # Allow one retry for a first challenge, or for a nonce that has expired since the login.
        is_challenge = "digest" in response.headers.get("WWW-Authenticate", "").lower()
        is_retryable = is_challenge and (self._has_logged_in or not has_digest)
        if is_retryable and self._digest_retry_count == 0:
            self._digest_retry_count += 1
            return response
        self._is_refused = True
        response.release()
        raise CredentialsRefusedError


async def _has_username_token(request: aiohttp.ClientRequest) -> bool:
    if not request.body:
        return False
    return b"UsernameToken" in await request.body.as_bytes()


async def _is_unauthorised(response: aiohttp.ClientResponse) -> bool:
    if response.status == HTTPStatus.UNAUTHORIZED:
        return True
    return not response.ok and LOGIN_FAULT_PATTERN.search(await response.read()) is not None


def list_clock_offsets(reply: Any, now: datetime) -> list[timedelta]:
    """Return the candidates for the camera's UTC minus `now`, the most likely first.

    `reply` is from GetSystemDateAndTime. A camera that reports only local time may check tokens
    against UTC, or against that local time.
    """
    date_time = reply.UTCDateTime or reply.LocalDateTime
    if not date_time:
        return [timedelta()]
    date = date_time.Date
    time = date_time.Time
    camera_now = datetime(
        date.Year, date.Month, date.Day, time.Hour, time.Minute, time.Second, tzinfo=UTC
    )
    clock_offset = camera_now - now
    if reply.UTCDateTime:
        return [clock_offset]
    zone_offset = round(clock_offset / ZONE_STEP) * ZONE_STEP
    if abs(zone_offset) > MAX_ZONE_OFFSET or abs(clock_offset - zone_offset) > ZONE_TOLERANCE:
        zone_offset = _parse_zone_offset(reply)  # the clock is wrong, so it implies no zone
    return [clock_offset - zone_offset, clock_offset] if zone_offset else [clock_offset]


def _parse_zone_offset(reply: Any) -> timedelta:
    """Return local time minus UTC for the time zone in `reply`, or zero if it has none."""
    zone_text = reply.TimeZone.TZ if reply.TimeZone else None
    match = POSIX_TIME_ZONE_PATTERN.match(zone_text or "")
    if not match:
        return timedelta()
    magnitude = timedelta(hours=int(match["hours"]), minutes=int(match["minutes"] or 0))
    zone_offset = magnitude if match["sign"] == "-" else -magnitude  # in POSIX, west is positive
    if reply.DaylightSavings:
        zone_offset += timedelta(hours=1)
    return zone_offset
