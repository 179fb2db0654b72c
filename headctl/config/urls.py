"""Validate and redact URLs. Only the scheme, host and port are shown: the rest may be secret."""

import re
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import SplitResult, urlsplit

PERCENT_ENCODING_HINT = "in a password, write # / ? @ % as %23 %2F %3F %40 %25 (percent-encoding)"


def is_stream_url(source: str) -> bool:
    return "://" in source


def check_url(url: str) -> None:
    """Raise ValueError, without quoting `url`, if its host, port or credentials are malformed."""
    try:
        parts = urlsplit(url)
        has_valid_endpoint = bool(parts.hostname) and parts.port != 0
    except ValueError:
        has_valid_endpoint = False
    if not has_valid_endpoint:
        raise ValueError(f"cannot parse the URL's host and port; {PERCENT_ENCODING_HINT}")
    if _has_unencoded_credentials(parts):
        raise ValueError(f"the URL has an @ after its host; {PERCENT_ENCODING_HINT}")


def _has_unencoded_credentials(parts: SplitResult) -> bool:
    """Return True if an unencoded # / or ? in the credentials has ended the authority early.

    `rtsp://user:1234/x@host` parses with `user` as its host. An @ in a parameter of the path, as
    in `/video?user=me@example.org`, is valid.
    """
    if "@" in parts.fragment:
        return True
    before_at_sign, at_sign, _ = f"{parts.path}?{parts.query}".partition("@")
    if not at_sign or not re.search("[:@]", parts.netloc):
        return False
    with suppress(ValueError):
        ip_address(parts.hostname or "")
        return False
    return not (parts.path and "=" in before_at_sign)


def redact_url(source: str) -> str:
    """Reduce a URL to its scheme, host and port, for logs and the status. Keep any other source."""
    if not is_stream_url(source):
        return source
    scheme, authority, remainder = re.findall(r"(?s)(.*?)://([^/?#]*)(.*)", source)[0]
    # If a password has an unencoded /, the apparent host is part of the credentials.
    if "@" in remainder and (":" in authority or "@" in authority):
        return f"{scheme}://…"
    return f"{scheme}://{authority.rpartition('@')[2]}"


def is_safe_to_display(text: str) -> bool:
    """Return True if `text` has the form of a word or a file path, and not of a URL or token."""
    return bool(re.fullmatch(r"([A-Za-z]:[\\/])?[\w ./\\~()-]*", text))


def quote_user_input(text: str) -> str:
    """Quote `text` for an error message, or return a placeholder if it may hold a secret."""
    return repr(text) if is_safe_to_display(text) else "the value"
