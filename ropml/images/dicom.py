"""Reading a DICOM file's pixels and laterality."""

import os
import warnings
from pathlib import Path
from typing import Literal

import numpy as np

from ropml.images.limits import check_frame_count, check_pixel_count
from ropml.images.pixels import convert_to_uint8
from ropml.images.sources import EncodedImage, open_encoded, read_bytes

Laterality = Literal["left", "right", ""]
LATERALITIES: dict[str, Laterality] = {"L": "left", "R": "right"}


def is_dicom(source: EncodedImage) -> bool:
    """Check a file's magic number, since DICOM files often have no extension.

    Args:
        source: Any path, or a file's content.

    Returns:
        Whether `source` is a readable file with a DICOM preamble.
    """
    if isinstance(source, Path) and not (source.is_file() and os.access(source, os.R_OK)):
        return False
    return read_bytes(source, 132)[128:] == b"DICM"


def read_laterality(path: str | os.PathLike[str]) -> Laterality:
    """Read an image's laterality from its DICOM header.

    `ImageLaterality` takes precedence over `FrameLaterality`, and that over `Laterality`.

    Args:
        path: A file that `read_photo` can read.

    Returns:
        "left" or "right", or "" if the file is not DICOM or specifies neither.
    """
    if not is_dicom(Path(path)):
        return ""
    import pydicom

    with warnings.catch_warnings(action="ignore"):  # warnings concern nonconforming tag values
        dataset = pydicom.dcmread(path, stop_before_pixels=True)
        frame_values = [
            anatomy.get("FrameLaterality")
            for group in dataset.get("SharedFunctionalGroupsSequence") or ()
            for anatomy in group.get("FrameAnatomySequence") or ()
        ]
        values = [dataset.get("ImageLaterality"), *frame_values, dataset.get("Laterality")]
    return LATERALITIES.get(str(next(filter(None, values), "")).strip().upper(), "")


def decode_dicom(source: EncodedImage) -> np.ndarray:
    """Return the single frame as grey or RGB pixels."""
    import pydicom

    from ropml.images.dicom_jpeg import select_plugin

    with open_encoded(source) as file:
        dataset = pydicom.dcmread(file)
    if "PixelData" not in dataset:
        raise ValueError("it is DICOM without PixelData, or is truncated")
    check_frame_count(int(dataset.get("NumberOfFrames") or 1))
    check_pixel_count(dataset.Columns, dataset.Rows)
    plugin = select_plugin(dataset.file_meta.TransferSyntaxUID)
    pixels = pydicom.pixels.pixel_array(dataset, decoding_plugin=plugin)  # converts YBR to RGB
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        return pydicom.pixels.apply_color_lut(pixels, dataset)
    if dataset.PixelRepresentation:  # signed
        pixels = pixels.astype(np.int32) + 2 ** (dataset.BitsStored - 1)
    if dataset.PhotometricInterpretation == "MONOCHROME1":  # zero is white
        pixels = 2**dataset.BitsStored - 1 - pixels
    if dataset.BitsStored == 16:  # often only the width of the container
        return convert_to_uint8(pixels)
    return (pixels >> max(dataset.BitsStored - 8, 0)).astype(np.uint8)
