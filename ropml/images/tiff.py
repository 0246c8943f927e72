"""Decoding a TIFF's full-resolution page."""

from typing import TYPE_CHECKING

import numpy as np
from PIL import ExifTags, Image, ImageOps

from ropml.images.limits import check_frame_count, check_pixel_count
from ropml.images.pixels import apply_orientation
from ropml.images.sources import EncodedImage, open_encoded, read_bytes

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")  # classic and BigTIFF, in each byte order
MAX_SAMPLES_PER_PIXEL = 5  # CMYK with alpha


def is_tiff(source: EncodedImage) -> bool:
    return read_bytes(source, 4) in SIGNATURES


def decode_tiff(source: EncodedImage) -> np.ndarray:
    """Return upright grey or RGB pixels, with alpha if the file has it."""
    from tifffile import PHOTOMETRIC, TiffFile

    with open_encoded(source) as file, TiffFile(file) as tiff:
        page = _select_page(tiff)
        check_pixel_count(page.imagewidth, page.imagelength)
        if page.samplesperpixel > MAX_SAMPLES_PER_PIXEL:
            raise ValueError(
                f"it has {page.samplesperpixel} channels, "
                f"but at most {MAX_SAMPLES_PER_PIXEL} are supported"
            )
        # tifffile would fill missing strips with zeros.
        if np.add(page.dataoffsets, page.databytecounts).max() > tiff.filehandle.size:
            raise ValueError("its pixel data is truncated")
        is_grey = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
        if not (is_grey or page.photometric == PHOTOMETRIC.RGB):
            return _convert_to_rgb(source, page)
        pixels = _read_samples(page)
        if page.photometric == PHOTOMETRIC.MINISWHITE:
            pixels[..., 0] = _get_max_sample(page) - pixels[..., 0]
        if pixels.dtype.kind == "u" and page.bitspersample not in (8, 16, 32, 64):
            pixels = (pixels * (255 / _get_max_sample(page))).round().astype(np.uint8)
        return apply_orientation(pixels, page.tags.valueof(ExifTags.Base.Orientation))


def _select_page(tiff: "TiffFile") -> "TiffPage":
    """Return the largest page, provided that all others are thumbnails or transparency masks."""
    pages = [page.aspage() for page in tiff.pages]
    pages += [child.aspage() for page in pages for child in page.pages or ()]
    if not pages:
        raise ValueError("it is a truncated TIFF, or one without an image")
    largest = max(pages, key=lambda page: (not page.is_mask, page.imagewidth * page.imagelength))
    other_images = [
        page
        for page in pages
        if page is not largest
        and not (page.is_reduced or page.is_mask)
        and page.imagewidth > largest.imagewidth / 2
    ]
    # ImageJ can store a whole stack behind one page.
    stack_size = max(largest.imagedepth, (tiff.imagej_metadata or {}).get("images", 1))
    check_frame_count(max(1 + len(other_images), stack_size), "pages")
    return largest


def _read_samples(page: "TiffPage") -> np.ndarray:
    """Return shape (height, width, channels), whether samples are interleaved or planar."""
    from tifffile import EXTRASAMPLE

    pixels = page.asarray(maxworkers=1)
    pixels = np.moveaxis(pixels, page.axes.index("S"), -1) if "S" in page.axes else pixels
    pixels = np.atleast_3d(pixels.view(np.uint8) if pixels.dtype == bool else pixels)
    # Associated alpha is already multiplied in. Three "grey" samples are RGB without its tag.
    if page.samplesperpixel != 3 and EXTRASAMPLE.UNASSALPHA not in page.extrasamples:
        pixels = pixels[..., : 3 if page.samplesperpixel > 3 else 1]
    return np.ascontiguousarray(pixels, np.float32 if pixels.dtype.kind == "f" else None)


def _get_max_sample(page: "TiffPage") -> int:
    from tifffile import SAMPLEFORMAT

    return 1 if page.sampleformat == SAMPLEFORMAT.IEEEFP else 2**page.bitspersample - 1


def _convert_to_rgb(source: EncodedImage, page: "TiffPage") -> np.ndarray:
    """Decode a palette, CMYK, YCbCr or Lab page with Pillow, which converts colour spaces."""
    if page.is_subifd:
        raise ValueError("its full-resolution page is neither grey nor RGB")
    with open_encoded(source) as file, Image.open(file, formats=["TIFF"]) as image:
        image.seek(page.index)
        ImageOps.exif_transpose(image, in_place=True)
        return np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))
