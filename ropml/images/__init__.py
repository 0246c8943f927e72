"""Reading and writing of photographs and masks, for every command and function."""

from ropml.images.decoding import ImageSource, read_photo
from ropml.images.dicom import is_dicom, read_laterality
from ropml.images.masks import read_mask
from ropml.images.pixels import compute_image_id, quantize_to_uint8
from ropml.images.png import write_png

__all__ = [
    "ImageSource",
    "compute_image_id",
    "is_dicom",
    "quantize_to_uint8",
    "read_laterality",
    "read_mask",
    "read_photo",
    "write_png",
]
