"""A pydicom decoder plugin for JPEG and JPEG-LS, on imagecodecs.

pydicom's Pillow plugin has no lossless JPEG, and converts a JPEG with an Adobe marker to RGB
twice. Its other plugins for these formats are GPL, or abort the process on a damaged file.
"""

import imagecodecs
from pydicom import uid
from pydicom.pixels import get_decoder
from pydicom.pixels.decoders.base import DecodeRunner

from ropml.images.sources import has_jpeg_end

PLUGIN = "ropml"
LOSSY_SYNTAXES = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
LOSSLESS_SYNTAXES = (uid.JPEGLossless, uid.JPEGLosslessSV1)
# pydicom requires this name and `is_available` of a plugin's module.
DECODER_DEPENDENCIES = dict.fromkeys(
    (*LOSSY_SYNTAXES, *LOSSLESS_SYNTAXES, *uid.JPEGLSTransferSyntaxes), ("imagecodecs",)
)
ADOBE_MARKER = b"\xff\xee\x00\x0eAdobe"
ADOBE_TRANSFORM_OFFSET = 15


def is_available(transfer_syntax: str) -> bool:
    return transfer_syntax in DECODER_DEPENDENCIES


def select_plugin(transfer_syntax: str) -> str:
    """Return pydicom's `decoding_plugin` argument; "" lets pydicom choose."""
    return PLUGIN if is_available(transfer_syntax) else ""


def decode_frame(encoded: bytes, runner: DecodeRunner) -> bytes:
    """Return interleaved samples in their stored colour space, which pydicom then converts."""
    if not has_jpeg_end(encoded):
        raise ValueError("the JPEG data is truncated")
    if runner.transfer_syntax in uid.JPEGLSTransferSyntaxes:
        pixels = imagecodecs.jpegls_decode(encoded)
    else:
        # Equal input and output colour spaces disable libjpeg's conversion.
        colour_space = "RGB" if runner.samples_per_pixel == 3 else "GRAYSCALE"
        pixels = imagecodecs.jpeg8_decode(
            encoded, colorspace=colour_space, outcolorspace=colour_space
        )
        if runner.samples_per_pixel == 3 and _has_adobe_ycbcr_marker(encoded):
            runner.set_option("photometric_interpretation", "YBR_FULL")
    if pixels.shape[:2] != (runner.rows, runner.columns):
        raise ValueError(
            f"the JPEG has shape {pixels.shape}, but Rows and Columns are "
            f"{runner.rows} and {runner.columns}"
        )
    runner.set_option("planar_configuration", 0)
    runner.set_option("bits_allocated", 8 * pixels.itemsize)
    return pixels.tobytes()


def _has_adobe_ycbcr_marker(encoded: bytes) -> bool:
    index = encoded.find(ADOBE_MARKER)
    return index >= 0 and encoded[index + ADOBE_TRANSFORM_OFFSET] == 1


for _transfer_syntax in DECODER_DEPENDENCIES:
    get_decoder(_transfer_syntax).add_plugin(PLUGIN, (__name__, decode_frame.__name__))
