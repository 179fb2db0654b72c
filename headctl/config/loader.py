"""Read a YAML config file into a dictionary, tolerating tabs and common text encodings."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import ComposerError
from ruamel.yaml.constructor import ConstructorError, DuplicateKeyError
from ruamel.yaml.error import YAMLError
from ruamel.yaml.events import AliasEvent

from headctl.config.paths import expand_user_path
from headctl.errors import ConfigError

MAX_FILE_BYTES = 64 * 1024
MAX_ALIAS_COUNT = 10  # each alias can double the size of the expanded document
TAB_WIDTH = 4
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
QUOTING_HINT = "put quotes around a value that begins with a character such as # & * ! @ % {"
SYNTAX_ERROR_MESSAGE = f"invalid YAML: check the indentation and brackets, and {QUOTING_HINT}"
# These replace ruamel.yaml's messages, which quote the file and so may expose secrets.
YAML_ERROR_MESSAGES: dict[type, str] = {
    DuplicateKeyError: "duplicate key",
    ComposerError: f"a second document, or an undefined alias: {QUOTING_HINT}",
    ConstructorError: f"invalid value: {QUOTING_HINT}",
}
# YAML parses an unquoted token that begins with # or & as a comment or an anchor.
UNQUOTED_TOKEN_PATTERN = re.compile(r"""(?m)^[^#\n]*token["']? *: +[#&]\S""")


def read_config_file(path: Path) -> dict[str, Any]:
    """Return the file's top-level mapping, unvalidated. Raise ConfigError if it is unreadable."""
    text = _read_text(path)
    document = _parse_yaml(path, text)
    if document is None:
        return {}
    if not isinstance(document, dict):
        raise ConfigError(f"{path} must be a mapping, with lines of `key: value`")
    if document.get("token", "") is None and UNQUOTED_TOKEN_PATTERN.search(text):
        raise ConfigError(f"{path}: YAML parses the value of `token` as null: {QUOTING_HINT}")
    return document


def _read_text(path: Path) -> str:
    """Decode the file with the best match among `ENCODINGS`, and expand its tabs."""
    try:
        with expand_user_path(path).open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise ConfigError(f"{path} exceeds the size limit of {MAX_FILE_BYTES // 1024} KiB")
    text = _decode_text(data)
    if text is None:
        raise ConfigError(f"cannot decode {path} as text: save it as UTF-8")
    return text.expandtabs(TAB_WIDTH)


def _decode_text(data: bytes) -> str | None:
    if b"\0" not in data:  # UTF-16 and UTF-32 have null bytes, and may also be valid UTF-8
        with suppress(UnicodeDecodeError):
            return data.decode("utf-8-sig")
    import charset_normalizer  # deferred, since importing it would delay `headctl stop`

    decoded = charset_normalizer.from_bytes(data, cp_isolation=ENCODINGS, threshold=10).best()
    return None if decoded is None else str(decoded)


def _parse_yaml(path: Path, text: str) -> object:
    try:
        if not _has_too_many_aliases(text):
            return YAML(typ="safe", pure=True).load(text)
    except (YAMLError, RecursionError, ValueError, TypeError, KeyError) as error:
        mark = getattr(error, "problem_mark", None)
        location = f"{path}, line {mark.line + 1}" if mark else str(path)
        message = YAML_ERROR_MESSAGES.get(type(error), SYNTAX_ERROR_MESSAGE)
        raise ConfigError(f"{location}: {message}") from None
    raise ConfigError(f"{path} exceeds the limit of {MAX_ALIAS_COUNT} aliases (*name)")


def _has_too_many_aliases(text: str) -> bool:
    """Count the aliases in the parser's event stream, without expanding them."""
    if text.count("*") <= MAX_ALIAS_COUNT:
        return False
    events = YAML(typ="safe", pure=True).parse(text)
    return sum(isinstance(event, AliasEvent) for event in events) > MAX_ALIAS_COUNT
