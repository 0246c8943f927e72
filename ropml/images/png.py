"""A fast PNG encoder that writes no metadata.

One filter for all rows and ISA-L's deflate take a fifth of the time of libpng's fastest setting.
"""

import os
import struct
from pathlib import Path

import numpy as np
from isal import isal_zlib

from ropml.files import write_atomically
from ropml.images.pixels import quantize_to_uint8

SIGNATURE = b"\x89PNG\r\n\x1a\n"
COLOUR_TYPES = {1: 0, 3: 2, 4: 6}  # by channel count
UP_FILTER = 2  # each byte is stored as its difference from the byte above
COMPRESSION_LEVEL = 1
CHUNK_OVERHEAD = 12  # bytes of length, type and checksum


def write_png(path: str | os.PathLike[str], array: np.ndarray) -> None:
    """Write a PNG atomically, without metadata.

    Args:
        path: The output file.
        array: Grey or RGB pixels of shape (height, width) or (height, width, 3), as uint8, or as
            floats or booleans in 0..1.
    """
    encoded = encode_png(quantize_to_uint8(array) if array.dtype.kind in "bf" else array)
    with write_atomically(Path(path)) as temporary_path:
        temporary_path.write_bytes(encoded)


def encode_png(pixels: np.ndarray) -> bytes:
    """Encode uint8 `pixels` of shape (height, width) or (height, width, 1, 3 or 4 channels)."""
    height, width, channel_count = np.atleast_3d(pixels).shape
    rows = pixels.astype(np.uint8, casting="safe", copy=False).reshape(height, -1)
    scanlines = np.empty((height, 1 + rows.shape[1]), np.uint8)
    scanlines[:, 0], scanlines[0, 1:] = UP_FILTER, rows[0]
    np.subtract(rows[1:], rows[:-1], out=scanlines[1:, 1:])
    header = struct.pack(">IIBB3x", width, height, 8, COLOUR_TYPES[channel_count])
    chunks = (b"IHDR", header), (b"IDAT", _compress_bytes(scanlines.ravel().data)), (b"IEND", b"")
    return b"".join([SIGNATURE, *(_encode_chunk(*chunk) for chunk in chunks)])


def has_only_pixels(encoded: bytes) -> bool:
    """Return whether a PNG is complete, and has no palette, transparency or metadata chunk."""
    offset, chunk_types = len(SIGNATURE), set()
    while offset + CHUNK_OVERHEAD <= len(encoded):
        length, chunk_type = struct.unpack_from(">I4s", encoded, offset)
        chunk_types.add(chunk_type)
        offset += length + CHUNK_OVERHEAD
    return chunk_types == {b"IHDR", b"IDAT", b"IEND"}


def _compress_bytes(data: memoryview) -> bytes:
    # On a stream's first byte, ISA-L's main loop hashes a memory address, so its output can differ
    # between runs. A short first block bypasses that loop.
    compressor = isal_zlib.compressobj(COMPRESSION_LEVEL)
    first_block = compressor.compress(data[:16]) + compressor.flush(isal_zlib.Z_SYNC_FLUSH)
    return b"".join([first_block, compressor.compress(data[16:]), compressor.flush()])


def _encode_chunk(chunk_type: bytes, data: bytes) -> bytes:
    checksum = isal_zlib.crc32(data, isal_zlib.crc32(chunk_type))
    return b"".join([len(data).to_bytes(4), chunk_type, data, checksum.to_bytes(4)])
