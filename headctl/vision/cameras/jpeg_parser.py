"""Extract complete JPEGs from a byte stream.

Multipart boundaries and lengths vary between cameras, so only the JPEG markers are parsed.
"""

import re
import struct
import time

from headctl.vision.cameras.jpeg import Jpeg
from headctl.vision.types import check_frame_size

MARKER_PREFIX = 0xFF
MARKER_BYTES = 2
START_OF_FRAME_CODES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
START_OF_IMAGE_CODE = 0xD8
END_OF_IMAGE_CODE = 0xD9
START_OF_SCAN_CODE = 0xDA
START_MARKER = bytes([MARKER_PREFIX, START_OF_IMAGE_CODE])
END_MARKER = bytes([MARKER_PREFIX, END_OF_IMAGE_CODE])
SCAN_MARKER = bytes([MARKER_PREFIX, START_OF_SCAN_CODE])
START_OR_END_PATTERN = re.compile(b"\xff[\xd8\xd9]")  # neither can occur in entropy-coded data
NEXT_PART_PATTERN = re.compile(b"\n\r?\n\xff\xd8")  # the end of multipart headers, then a JPEG
# Prefix, code and length; in a start-of-frame segment, then precision, height and width.
SEGMENT_HEADER = struct.Struct(">BBHBHH")
MAX_JPEG_BYTES = 32 * 2**20


class JpegStreamParser:
    def __init__(self) -> None:
        self._buffer = bytearray()
        self._searched_byte_count = 0  # the current JPEG has no end marker before this offset

    def append_bytes(self, data: bytes) -> None:
        self._buffer += data
        if len(self._buffer) > MAX_JPEG_BYTES:
            raise OSError(
                f"a JPEG from the camera is over the limit of {MAX_JPEG_BYTES // 2**20} MiB"
            )

    def pop_jpeg(self) -> Jpeg | None:
        """Return the next complete JPEG, if any. Discard truncated JPEGs and all other bytes."""
        buffer = self._buffer
        while (start_offset := buffer.find(START_MARKER)) >= 0:
            del buffer[:start_offset]
            scan_offset, size_px = self._parse_header()
            is_truncated = bool(NEXT_PART_PATTERN.search(buffer, 0, scan_offset + MARKER_BYTES))
            if not is_truncated and len(buffer) < scan_offset + SEGMENT_HEADER.size:
                return None
            if is_truncated or not buffer.startswith(SCAN_MARKER, scan_offset):
                del buffer[:MARKER_BYTES]
                continue
            check_frame_size(*size_px)
            search_offset = max(scan_offset, self._searched_byte_count)
            marker = START_OR_END_PATTERN.search(buffer, search_offset)
            if not marker:
                self._searched_byte_count = len(buffer) - 1
                return None
            data = bytes(buffer[: marker.end()])
            self._searched_byte_count = 0
            del buffer[: marker.start()]
            if data.endswith(END_MARKER):
                return Jpeg(data, size_px, time.perf_counter())
        del buffer[:-1]  # the last byte may be the first half of a start marker
        return None

    def _parse_header(self) -> tuple[int, tuple[int, int]]:
        """Return the offset at which the header ends, and the image's width and height.

        Segments are skipped by their lengths, since one may contain a JPEG thumbnail.
        """
        offset = MARKER_BYTES
        size_px = (0, 0)
        while len(self._buffer) >= offset + SEGMENT_HEADER.size:
            prefix, code, length, _, height, width = SEGMENT_HEADER.unpack_from(
                self._buffer, offset
            )
            is_past_header = code in (START_OF_SCAN_CODE, START_OF_IMAGE_CODE, END_OF_IMAGE_CODE)
            if prefix != MARKER_PREFIX or is_past_header:
                break
            if code in START_OF_FRAME_CODES:
                size_px = (width, height)
            is_fill_byte = code == MARKER_PREFIX
            offset += 1 if is_fill_byte else MARKER_BYTES + length
        return offset, size_px
