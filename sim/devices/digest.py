"""The server side of Digest authentication (RFC 7616), for HTTP and RTSP."""

import hashlib
import re

REALM = "camera"
NONCE = "8f1c02aa"


def make_challenge(algorithm: str = "MD5") -> str:
    """Return the value of a WWW-Authenticate header."""
    return f'Digest realm="{REALM}", nonce="{NONCE}", qop="auth", algorithm={algorithm}'


def check_authorization(
    header: str, method: str, user: str, password: str, algorithm: str = "MD5"
) -> bool:
    """Return whether the Authorization `header` has the response for `user` and `password`."""

    def hash_fields(*fields: str) -> str:
        return hashlib.new(algorithm.replace("-", ""), ":".join(fields).encode()).hexdigest()

    parameters = dict(re.findall(r'(\w+)="?([^",]*)', header))
    expected_response = hash_fields(
        hash_fields(user, REALM, password),
        NONCE,
        parameters.get("nc", ""),
        parameters.get("cnonce", ""),
        "auth",
        hash_fields(method, parameters.get("uri", "")),
    )
    return parameters.get("response") == expected_response
