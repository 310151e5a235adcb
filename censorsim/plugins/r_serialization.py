"""The binary format of messages to and from R, which needs only `readBin` and `writeBin`.

A value is its kind and its length, as two integers, and then its content. A list's content is its
names and then its items. Strings are null-terminated, and preceded by their total size in bytes.
"""

import struct
from collections.abc import Mapping
from typing import IO, Any

import numpy as np

NULL, NUMBERS, BOOLEANS, STRINGS, LIST = range(5)
HEADER = struct.Struct("=ii")


def encode_value(value: Any) -> list[bytes]:
    """Return the byte chunks of `value`. A list of scalars of one type becomes an R vector."""
    if value is None:
        return [HEADER.pack(NULL, 0)]
    if isinstance(value, np.ndarray):
        kind, dtype = (BOOLEANS, np.int32) if value.dtype == bool else (NUMBERS, float)
        return [HEADER.pack(kind, value.size), value.astype(dtype, copy=False).tobytes()]
    if isinstance(value, Mapping):
        names, items = list(map(str, value)), list(value.values())
    else:
        names, items = None, list(value) if isinstance(value, list | tuple) else [value]
        kinds = set(map(type, items))
        if kinds <= {str}:
            content = "".join(f"{item}\0" for item in items).encode()
            return [HEADER.pack(STRINGS, len(items)), struct.pack("=i", len(content)), content]
        if kinds == {bool} or kinds <= {int, float}:
            return encode_value(np.array(items, bool if kinds == {bool} else float))
    parts = [part for item in (names, *items) for part in encode_value(item)]
    return [HEADER.pack(LIST, len(items)), *parts]


def read_exactly(stream: IO[bytes], size: int) -> bytes:
    """Read `size` bytes, or raise EOFError."""
    if len(content := stream.read(size)) < size:
        raise EOFError
    return content


def decode_value(stream: IO[bytes]) -> Any:
    """Read one value from `stream`. R sends logical vectors as numbers."""
    kind, length = HEADER.unpack(read_exactly(stream, HEADER.size))
    if kind == NUMBERS:
        return np.frombuffer(read_exactly(stream, 8 * length))
    if kind == STRINGS:
        (size,) = struct.unpack("=i", read_exactly(stream, 4))
        return read_exactly(stream, size).decode(errors="replace").split("\0")[:-1]
    if kind == NULL:
        return None
    names, items = decode_value(stream), [decode_value(stream) for _ in range(length)]
    return items if names is None else dict(zip(names, items, strict=True))
