"""An ONVIF camera on loopback. Like many real ones, it ignores the Timeout of a move."""

import base64
import hashlib
import threading
import time
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Literal, NamedTuple
from xml.etree.ElementTree import Element, fromstring

from sim.devices.digest import check_authorization, make_challenge
from sim.devices.visca import PtzMotors
from sim.optics import Pair
from sim.ptz import END_STOPS_DEG, SPEED_STEP_COUNTS

NAMESPACE_BASE_URI = "http://www.onvif.org/ver"
NAMESPACE_PATHS = {
    "d": "10/device/wsdl",
    "m": "10/media/wsdl",
    "p": "20/ptz/wsdl",
    "t": "10/schema",
}
ENVELOPE_XML = (
    '<s:Envelope xmlns:s="http://www.w3.org/2003/05/soap-envelope" '
    + " ".join(
        f'xmlns:{prefix}="{NAMESPACE_BASE_URI}{path}"' for prefix, path in NAMESPACE_PATHS.items()
    )
    + "><s:Body>{}</s:Body></s:Envelope>"
)
FAULT_XML = (
    "<s:Fault><s:Code><s:Value>s:Sender</s:Value></s:Code>"
    '<s:Reason><s:Text xml:lang="en">{}</s:Text></s:Reason></s:Fault>'
)
PROFILE_XML = (
    '<m:Profiles token="{0}"><t:Name>{0} stream</t:Name><t:VideoEncoderConfiguration token="v">'
    "<t:Name>v</t:Name><t:UseCount>1</t:UseCount><t:Encoding>{1}</t:Encoding><t:Resolution>"
    "<t:Width>{2}</t:Width><t:Height>{3}</t:Height></t:Resolution></t:VideoEncoderConfiguration>"
    '<t:PTZConfiguration token="ptz"><t:Name>ptz</t:Name><t:UseCount>1</t:UseCount>'
    "<t:NodeToken>n</t:NodeToken></t:PTZConfiguration></m:Profiles>"
)
POSITION_SPACE_XML = (
    "<t:AbsolutePanTiltPositionSpace>"
    f"<t:URI>{NAMESPACE_BASE_URI}10/tptz/PanTiltSpaces/PositionGenericSpace"
    "</t:URI><t:XRange><t:Min>{0}</t:Min><t:Max>{1}</t:Max></t:XRange><t:YRange><t:Min>{2}</t:Min>"
    "<t:Max>{3}</t:Max></t:YRange></t:AbsolutePanTiltPositionSpace>"
)
DATE_TIME_XML = (
    "<t:Time><t:Hour>%H</t:Hour><t:Minute>%M</t:Minute><t:Second>%S</t:Second></t:Time>"
    "<t:Date><t:Year>%Y</t:Year><t:Month>%m</t:Month><t:Day>%d</t:Day></t:Date>"
)
AXES = (("PanTilt", "x"), ("PanTilt", "y"), ("Zoom", "x"))  # element and attribute of a velocity
MAX_CLOCK_SKEW = timedelta(seconds=5)
SHUTDOWN_POLL_INTERVAL_S = 0.05


class OperationResponse(NamedTuple):
    prefix: str  # a key of `NAMESPACE_PATHS`
    content_xml: str = ""


class OnvifCamera:
    """The class attributes are options, which `serve_ptz` and tests override on an instance."""

    user = "admin"
    password = "sim#1"
    has_digest_auth = False  # offers HTTP Digest
    can_accept_token = False  # accepts a WS-Security UsernameToken even with `has_digest_auth`
    clock_offset = timedelta(hours=-31)  # from the host's clock
    local_offset: timedelta | None = None  # if set, only local time is reported, this far ahead
    time_zone: str | None = None  # in POSIX notation
    can_report_position = True
    can_accept_timeout = True
    has_zoom = True
    stop_handling: Literal["obeyed", "ignored", "refused"] = "obeyed"
    ignores_zero_velocity = False
    has_degree_positions = False  # 0 to 360 and 0 to 180, instead of -1 to 1
    status_fault_count = 0  # this many further GetStatus requests fail
    status_delay_s = 0.0  # from a GetStatus request to its response
    # Each is (token, encoding, width, height).
    profiles: Sequence[tuple[str, str, int, int]] = (("main", "H264", 640, 480),)

    def __init__(self, motors: PtzMotors, stream_url: str) -> None:
        self._motors = motors
        self._stream_url = stream_url
        self.speed_steps = [0, 0, 0]
        self.failed_login_count = 0
        self.streamed_profile: str | None = None
        handle_request = self._handle_request

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_POST(self) -> None:
                handle_request(self)

            def log_message(self, format: str, *args: object) -> None:
                """Suppress the request log."""

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.port = self._server.server_port
        self.path = f"//admin:sim%231@127.0.0.1:{self.port}"
        threading.Thread(
            target=self._server.serve_forever, args=(SHUTDOWN_POLL_INTERVAL_S,), daemon=True
        ).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _handle_request(self, handler: BaseHTTPRequestHandler) -> None:
        envelope = fromstring(handler.rfile.read(int(handler.headers["Content-Length"])))
        status, body_xml = self._process_envelope(handler, envelope)
        content = ENVELOPE_XML.format(body_xml).encode()
        handler.send_response(status)
        if status == HTTPStatus.UNAUTHORIZED:
            handler.send_header("WWW-Authenticate", make_challenge())
        handler.send_header("Content-Type", "application/soap+xml; charset=utf-8")
        handler.send_header("Content-Length", str(len(content)))
        handler.end_headers()
        handler.wfile.write(content)

    def _process_envelope(
        self, handler: BaseHTTPRequestHandler, envelope: Element
    ) -> tuple[HTTPStatus, str]:
        """Return the HTTP status and the SOAP body of the response."""
        operation = envelope.findall("{*}Body/*")[0]
        name = operation.tag.rpartition("}")[2]
        if name != "GetSystemDateAndTime" and not self._authenticate_request(handler, envelope):
            status = HTTPStatus.UNAUTHORIZED if self.has_digest_auth else HTTPStatus.BAD_REQUEST
            return status, FAULT_XML.format("Sender not authorized")
        response = self._handle_operation(name, operation)
        if response is None:
            return HTTPStatus.BAD_REQUEST, FAULT_XML.format("Not supported")
        tag = f"{response.prefix}:{name}Response"
        return HTTPStatus.OK, f"<{tag}>{response.content_xml}</{tag}>"

    def _authenticate_request(self, handler: BaseHTTPRequestHandler, envelope: Element) -> bool:
        """Return whether the credentials are valid. Missing ones are not a failed login."""
        authorization = handler.headers.get("Authorization")
        is_token_accepted = self.can_accept_token or not self.has_digest_auth
        if self.has_digest_auth and authorization:
            is_valid = check_authorization(authorization, "POST", self.user, self.password)
        elif is_token_accepted and envelope.findtext(".//{*}Username"):
            is_valid = self._has_valid_token(envelope)
        else:
            return False
        if not is_valid:
            self.failed_login_count += 1
        return is_valid

    def _has_valid_token(self, envelope: Element) -> bool:
        """Check the user, password digest and timestamp of a WS-Security UsernameToken."""
        user, digest, nonce, created = (
            envelope.findtext(f".//{{*}}{name}", "")
            for name in ("Username", "Password", "Nonce", "Created")
        )
        digest_input = base64.b64decode(nonce) + (created + self.password).encode()
        if (user, base64.b64decode(digest)) != (self.user, hashlib.sha1(digest_input).digest()):
            return False
        skew = datetime.fromisoformat(created) - datetime.now(UTC) - self.clock_offset
        return abs(skew) < MAX_CLOCK_SKEW

    def _handle_operation(self, name: str, operation: Element) -> OperationResponse | None:
        """Execute `operation`, and return its response, or None for a fault."""
        match name:
            case "GetSystemDateAndTime":
                return OperationResponse("d", self._format_time())
            case "GetServices":
                return OperationResponse("d", self._format_service("m") + self._format_service("p"))
            case "GetProfiles":
                profiles_xml = "".join(PROFILE_XML.format(*profile) for profile in self.profiles)
                return OperationResponse("m", profiles_xml)
            case "GetStreamUri":
                self.streamed_profile = operation.findtext("{*}ProfileToken")
                uri_xml = f"<m:MediaUri><t:Uri>{self._stream_url}</t:Uri></m:MediaUri>"
                return OperationResponse("m", uri_xml)
            case "GetConfigurationOptions":
                return OperationResponse("p", self._format_configuration_options())
            case "GetStatus" if self.status_fault_count:
                self.status_fault_count -= 1
                return None
            case "GetStatus" if self.can_report_position:
                status_xml = self._format_status()
                time.sleep(self.status_delay_s)
                return OperationResponse("p", status_xml)
            case "ContinuousMove" if self._can_accept_move(operation):
                self._apply_move(operation)
            case "Stop" if self.stop_handling != "refused":
                self._apply_stop(operation)
            case _:
                return None
        pan_step, tilt_step, zoom_step = self.speed_steps
        self._motors.set_speed_steps((pan_step, tilt_step, zoom_step))
        return OperationResponse("p")

    def _can_accept_move(self, operation: Element) -> bool:
        is_timeout_valid = self.can_accept_timeout or operation.find("{*}Timeout") is None
        return is_timeout_valid and (self.has_zoom or operation.find(".//{*}Zoom") is None)

    def _apply_move(self, operation: Element) -> None:
        for axis, (tag, attribute) in enumerate(AXES):
            element = operation.find(f".//{{*}}{tag}")
            if element is None:
                continue
            velocity = float(element.attrib[attribute])
            if velocity or not self.ignores_zero_velocity:
                self.speed_steps[axis] = round(velocity * SPEED_STEP_COUNTS[axis])

    def _apply_stop(self, operation: Element) -> None:
        if self.stop_handling != "obeyed":
            return
        for axis, (tag, _) in enumerate(AXES):
            if operation.findtext(f"{{*}}{tag}") != "false":
                self.speed_steps[axis] = 0

    def _get_position(self) -> Pair:
        """Return (pan, tilt) in the camera's position space."""
        pan_deg, tilt_deg = self._motors.get_position_deg()
        if self.has_degree_positions:
            return pan_deg % 360, tilt_deg + 90
        return pan_deg / END_STOPS_DEG[0], tilt_deg / END_STOPS_DEG[1]

    def _format_status(self) -> str:
        pan, tilt = self._get_position()
        position_xml = f'<t:Position><t:PanTilt x="{pan:.4f}" y="{tilt:.4f}"/></t:Position>'
        return f"<p:PTZStatus>{position_xml}</p:PTZStatus>"

    def _format_service(self, prefix: str) -> str:
        return (
            f"<d:Service><d:Namespace>{NAMESPACE_BASE_URI}{NAMESPACE_PATHS[prefix]}</d:Namespace>"
            f"<d:XAddr>http://127.0.0.1:{self.port}/onvif/{prefix}</d:XAddr></d:Service>"
        )

    def _format_configuration_options(self) -> str:
        bounds = (0, 360, 0, 180) if self.has_degree_positions else (-1, 1, -1, 1)
        spaces_xml = f"<t:Spaces>{POSITION_SPACE_XML.format(*bounds)}</t:Spaces>"
        return f"<p:PTZConfigurationOptions>{spaces_xml}</p:PTZConfigurationOptions>"

    def _format_time(self) -> str:
        tag = "UTCDateTime" if self.local_offset is None else "LocalDateTime"
        now = datetime.now(UTC) + self.clock_offset + (self.local_offset or timedelta())
        zone_xml = ""
        if self.time_zone:
            zone_xml = f"<t:TimeZone><t:TZ>{self.time_zone}</t:TZ></t:TimeZone>"
        return (
            "<d:SystemDateAndTime>"
            "<t:DateTimeType>Manual</t:DateTimeType><t:DaylightSavings>false</t:DaylightSavings>"
            f"{zone_xml}<t:{tag}>{now.strftime(DATE_TIME_XML)}</t:{tag}>"
            "</d:SystemDateAndTime>"
        )
