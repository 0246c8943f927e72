"""An encoded image: a file's path, or its content, which an upload never has to store."""

from io import BytesIO
from pathlib import Path
from typing import BinaryIO

EncodedImage = Path | bytes


def open_encoded(source: EncodedImage) -> BinaryIO:
    return BytesIO(source) if isinstance(source, bytes) else source.open("rb")


def read_bytes(source: EncodedImage, byte_count: int = -1) -> bytes:
    """Return the first `byte_count` bytes of `source`, by default all."""
    with open_encoded(source) as file:
        return file.read(byte_count)


def has_jpeg_end(encoded: bytes) -> bool:
    """Check for the end-of-image marker. Without it, libjpeg fills the missing rows with grey."""
    return b"\xff\xd9" in encoded[-32:]
