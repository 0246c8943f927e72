"""Decoding an image file of any supported format, and validating its pixels."""

import os
import warnings
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from ropml.errors import InputError
from ropml.images.dicom import decode_dicom, is_dicom
from ropml.images.limits import MAX_BYTES, TOO_MANY_PIXELS, check_frame_count, check_pixel_count
from ropml.images.pixels import apply_orientation, composite_over_black, convert_to_uint8
from ropml.images.png import has_only_pixels
from ropml.images.sources import EncodedImage, has_jpeg_end, open_encoded, read_bytes
from ropml.images.tiff import decode_tiff, is_tiff

ImageSource = np.ndarray | str | os.PathLike[str]

PILLOW_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "WEBP")


def read_photo(source: ImageSource | bytes) -> np.ndarray:
    """Read a photograph, applying its orientation tag and compositing it over black.

    Args:
        source: A file's path or content, or an array of shape (height, width[, channels]).

    Returns:
        8-bit RGB pixels of shape (height, width, 3).

    Raises:
        InputError: `source` is missing, damaged, too large or not a single image.
    """
    pixels = composite_over_black(read_pixels(source))
    if pixels.dtype != np.uint8:
        pixels = convert_to_uint8(pixels)
    return pixels if pixels.shape[2] == 3 else pixels.repeat(3, axis=2)


def read_pixels(source: ImageSource | bytes) -> np.ndarray:
    """Return pixels of shape (height, width, 1 to 4 channels), at their stored bit depth."""
    name = describe_source(source)
    encoded = get_encoded_image(source)
    pixels = np.asarray(source) if encoded is None else _decode_file(encoded)
    if pixels.ndim not in (2, 3) or not pixels.size or np.atleast_3d(pixels).shape[2] > 4:
        raise InputError(
            f"{name} has shape {pixels.shape}. Expected one image of shape (height, width) or "
            "(height, width, channels), with at most 4 channels."
        )
    # Cubic resizing leaves floats slightly below zero, which is valid input.
    if pixels.dtype != np.uint8 and not (
        pixels.dtype.kind in "buif" and -0.5 < pixels.min() <= pixels.max() < 65536.0
    ):
        raise InputError(
            f"{name} has invalid pixel values of dtype {pixels.dtype}. Expected finite numbers in "
            "0..1, 0..255 or 0..65535."
        )
    return np.atleast_3d(pixels)


def get_encoded_image(source: ImageSource | bytes) -> EncodedImage | None:
    """Return the path or the file content that `source` is, or None for an array."""
    if isinstance(source, str | os.PathLike):
        return Path(source)
    return source if isinstance(source, bytes) else None


def describe_source(source: ImageSource | bytes) -> str:
    """Return the subject of an error message about `source`."""
    if isinstance(source, bytes):
        return "The file"
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "The array"


def is_jpeg(source: EncodedImage) -> bool:
    return read_bytes(source, 2) == b"\xff\xd8"


def read_jpeg_ycbcr(source: EncodedImage) -> np.ndarray:
    """Return a readable colour JPEG's upright YCbCr samples, without a conversion through RGB."""
    with (
        warnings.catch_warnings(action="ignore"),
        open_encoded(source) as file,
        Image.open(file) as image,
    ):
        if image.info.get("adobe_transform") != 0:  # 0 marks samples stored as RGB or CMYK
            image.draft("YCbCr", None)
        ImageOps.exif_transpose(image, in_place=True)
        return np.asarray(image.convert("YCbCr"))


def _decode_file(source: EncodedImage) -> np.ndarray:
    try:
        if isinstance(source, Path) and not source.is_file():
            raise ValueError("there is no such file")
        if (len(source) if isinstance(source, bytes) else source.stat().st_size) > MAX_BYTES:
            raise ValueError(f"its size exceeds the limit of {MAX_BYTES // 10**6} MB")
        with warnings.catch_warnings(action="ignore"):  # warnings concern unused metadata
            if is_dicom(source):  # first, because its preamble may be a TIFF header
                return decode_dicom(source)
            return decode_tiff(source) if is_tiff(source) else _decode_with_pillow(source)
    except Image.DecompressionBombError:
        cause = TOO_MANY_PIXELS
    except UnidentifiedImageError:
        cause = f"it is not {', '.join(PILLOW_FORMATS)}, TIFF or DICOM"
    except Exception as error:  # decoders raise every kind of error on a damaged file
        cause = getattr(error, "strerror", None) or " ".join(str(error).split()).rstrip(".")
    raise InputError(
        f"{describe_source(source)} can't be read: {cause}. Check the file, or export it again."
    )


def _decode_with_pillow(source: EncodedImage) -> np.ndarray:
    with open_encoded(source) as file, Image.open(file, formats=PILLOW_FORMATS) as image:
        check_pixel_count(image.width, image.height)
        if image.format != "MPO":  # a JPEG whose further frames are the camera's previews
            check_frame_count(getattr(image, "n_frames", 1))
        if (pixels := _decode_pixel_only_png(source, image)) is not None:
            return pixels
        if (pixels := _decode_16_bit(source, image)) is None:
            pixels = _decode_colour_jpeg(source, image)
        if pixels is not None:
            return apply_orientation(pixels, image.getexif().get(ExifTags.Base.Orientation))
        ImageOps.exif_transpose(image, in_place=True)  # loads, so a truncated file fails here
        if image.mode.startswith(("I", "F")):
            return np.asarray(image)
        mode = "RGBA" if image.has_transparency_data else "L" if image.mode in "1L" else "RGB"
        return np.asarray(image if image.mode == mode else image.convert(mode))


def _decode_pixel_only_png(source: EncodedImage, image: ImageFile.ImageFile) -> np.ndarray | None:
    """Decode an RGB PNG without metadata, such as a study's copy; return None for any other."""
    if (image.format, image.mode) != ("PNG", "RGB"):
        return None
    encoded = read_bytes(source)
    return imagecodecs.png_decode(encoded) if has_only_pixels(encoded) else None


def _decode_colour_jpeg(source: EncodedImage, image: ImageFile.ImageFile) -> np.ndarray | None:
    """Decode a complete colour JPEG; return None for any other file.

    The pixels are Pillow's, which uses the same libjpeg-turbo but then copies them twice.
    """
    if (image.format, image.mode) != ("JPEG", "RGB"):
        return None
    encoded = read_bytes(source)
    return imagecodecs.jpeg8_decode(encoded, outcolorspace="RGB") if has_jpeg_end(encoded) else None


def _decode_16_bit(source: EncodedImage, image: ImageFile.ImageFile) -> np.ndarray | None:
    """Decode a 16-bit PNG or colour PPM; return None for any other file.

    Pillow keeps only the high byte of their colour samples, which turns 12-bit data black.
    """
    decoder_arguments = str([tile.args for tile in image.tile])
    if image.format == "PNG" and ";16" in decoder_arguments:
        return imagecodecs.png_decode(read_bytes(source))  # a transparent colour becomes alpha
    if image.format == "PPM" and image.mode == "RGB" and "65535" in decoder_arguments:
        pixels = cv2.imdecode(np.frombuffer(read_bytes(source), np.uint8), cv2.IMREAD_UNCHANGED)
        if pixels is None:
            raise ValueError("its pixel data is truncated")
        return pixels[..., ::-1]
    return None
