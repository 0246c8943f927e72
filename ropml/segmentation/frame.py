"""The working frame: a camera's field of view, centred and resampled to a circle of fixed size."""

import json
import math
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Self

import cv2
import numpy as np

from ropml.segmentation.field_detection import CROPPED_FIELD, detect_field

WORKING_SIZE = 640
RIM_WIDTH = 3  # working pixels excluded along the edge of the field of view
MAX_DETECTION_SIZE = 640  # larger photographs are downsampled to this for field detection


@dataclass(frozen=True)
class Frame:
    """The bounding box of a photograph's field of view. It may extend beyond the photograph.

    Attributes:
        shape: The photograph's (height, width). All lengths are in the photograph's pixels.
        left: The x coordinate of the box's left edge.
        top: The y coordinate of its top edge.
        width: The field's diameter along x.
        height: Its diameter along y. It differs from `width` if resizing changed the aspect ratio.
        lit_bounds: Left, top, right and bottom of the illuminated region. Many cameras truncate the
            circle.
        is_round: Whether a round or elliptical rim was found. If not, the box is the square on the
            illuminated region's longer side.
        problem: Why the photograph is not exactly one field of view, or None if it is.
        oblique_edges: The straight edges of a truncated field that was rotated. For each (a, b, c),
            the illuminated region lies where a·x + b·y + c is at most 0.
    """

    shape: tuple[int, int]
    left: int
    top: int
    width: int
    height: int
    lit_bounds: tuple[int, int, int, int]
    is_round: bool
    problem: str | None = None
    oblique_edges: tuple[tuple[float, float, float], ...] = ()

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Parse the result of `to_json`."""
        values = json.loads(text)
        values["shape"], values["lit_bounds"] = tuple(values["shape"]), tuple(values["lit_bounds"])
        values["oblique_edges"] = tuple(map(tuple, values["oblique_edges"]))
        return cls(**values)

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @property
    def scale(self) -> float:
        """The geometric mean of `axis_scales`. It converts areas and mean sizes, not positions."""
        return WORKING_SIZE / math.sqrt(self.width * self.height)

    @property
    def axis_scales(self) -> np.ndarray:
        """Working pixels per pixel of the photograph, along x and y."""
        return WORKING_SIZE / np.array([self.width, self.height])

    @property
    def is_rectangular(self) -> bool:
        """Whether the image has no rim: it is a crop, or its camera has a rectangular field."""
        return self.problem == CROPPED_FIELD and not self.is_round

    @cached_property
    def retina_mask(self) -> np.ndarray:
        """The boolean mask of the retina, of shape (WORKING_SIZE, WORKING_SIZE)."""
        coordinates = np.arange(WORKING_SIZE, dtype=np.float32) + 0.5
        radius = WORKING_SIZE / 2
        squared_offsets = (coordinates - radius) ** 2
        mask = squared_offsets[:, None] + squared_offsets <= (radius - RIM_WIDTH) ** 2
        left, top, right, bottom = (
            np.array(self.lit_bounds) - [self.left, self.top] * 2
        ) * np.tile(self.axis_scales, 2)
        mask[:, (coordinates < left + RIM_WIDTH) | (coordinates > right - RIM_WIDTH)] = False
        mask[(coordinates < top + RIM_WIDTH) | (coordinates > bottom - RIM_WIDTH)] = False
        x, y = self.points_to_photo(coordinates[:, None] - 0.5).T
        for a, b, c in self.oblique_edges:
            mask &= a * x + c < -RIM_WIDTH / self.scale - b * y[:, None]
        return mask

    def to_working(self, array: np.ndarray) -> np.ndarray:
        """Resample a photograph or mask to the working frame, with zeros outside the retina.

        Args:
            array: Of shape (height, width) or (height, width, channel_count).

        Returns:
            An array with sides of `WORKING_SIZE`. A boolean mask becomes float32 coverage in 0..1.

        Raises:
            ValueError: If the height and width of `array` differ from `shape`.
        """
        if array.shape[:2] != self.shape:
            raise ValueError(f"array: expected size {self.shape}, received {array.shape[:2]}.")
        if array.dtype == bool:
            array = array.astype(np.float32)
        box = _crop_with_padding(array, self.top, self.left, (self.height, self.width))
        resized = _resize_array(box, WORKING_SIZE, WORKING_SIZE)
        return cv2.copyTo(resized, self.retina_mask.view(np.uint8))

    def to_photo(self, array: np.ndarray) -> np.ndarray:
        """Resample `array` from the working frame to the photograph's size and position."""
        return _crop_with_padding(
            _resize_array(array, self.width, self.height), -self.top, -self.left, self.shape
        )

    def point_to_photo(self, point: tuple[float, float]) -> tuple[float, float]:
        """Convert an (x, y) `point` from working pixels to the photograph's pixels."""
        x, y = self.points_to_photo(np.array(point))
        return float(x), float(y)

    def points_to_photo(self, points: np.ndarray) -> np.ndarray:
        """Convert (x, y) `points` of shape (..., 2) from working pixels to the photograph's."""
        return (points + 0.5) / self.axis_scales + (self.left, self.top) - 0.5

    def widths_to_photo(self, widths: np.ndarray, tangents: np.ndarray) -> np.ndarray:
        """Convert vessel `widths` from working pixels to the photograph's.

        Args:
            widths: Of shape (point_count,).
            tangents: Unit (dx, dy) vectors along the vessel in the working frame, one per width.
        """
        # A vessel's area scales with both axes, and its length with the tangent.
        return widths / self.scale**2 / np.hypot(*(tangents / self.axis_scales).T)


def find_frame(photo: np.ndarray, rectangular_field: bool = False) -> Frame | None:
    """Fit an ellipse to the field of view of a photograph, on a surround of any colour.

    Args:
        photo: An 8-bit RGB array of shape (height, width, 3).
        rectangular_field: Whether an image without a rim is a camera's whole field, not a crop.

    Returns:
        The frame, whose `problem` is set unless the photograph shows exactly one field. None if
        the photograph is too small or has no illuminated region.
    """
    height, width = photo.shape[:2]
    downsample_factor = max(1.0, max(height, width) / MAX_DETECTION_SIZE)
    if min(height, width) / downsample_factor < 16:
        return None
    downsampled = cv2.resize(
        photo,
        None,
        fx=1 / downsample_factor,
        fy=1 / downsample_factor,
        interpolation=cv2.INTER_LINEAR,
    )
    if (field := detect_field(downsampled)) is None:
        return None
    centre, diameters = field.ellipse.centre, field.ellipse.diameters
    left, top = np.rint((centre + 0.5 - diameters / 2) * downsample_factor).astype(int).tolist()
    frame_width, frame_height = np.rint(diameters * downsample_factor).astype(int).tolist()
    x0, y0, x1, y1 = np.rint(field.lit_bounds * downsample_factor).astype(int).tolist()
    frame = Frame(
        (height, width),
        left,
        top,
        frame_width,
        frame_height,
        (x0, y0, x1, y1),
        field.is_round,
        field.problem,
        tuple(
            (a, b, (c - (a + b) / 2) * downsample_factor + (a + b) / 2)
            for a, b, c in field.oblique_edges
        ),
    )
    return replace(frame, problem=None) if rectangular_field and frame.is_rectangular else frame


def _crop_with_padding(
    array: np.ndarray, top: int, left: int, shape: tuple[int, int]
) -> np.ndarray:
    """Crop `array`, with zeros where the window extends beyond it."""
    window = np.zeros(shape + array.shape[2:], array.dtype)
    overlap = array[max(top, 0) : top + shape[0], max(left, 0) : left + shape[1]]
    y, x = max(-top, 0), max(-left, 0)
    window[y : y + overlap.shape[0], x : x + overlap.shape[1]] = overlap
    return window


def _resize_array(array: np.ndarray, width: int, height: int) -> np.ndarray:
    # Area interpolation avoids aliasing only if no axis grows, so shrink before enlarging.
    resized = array
    if width < array.shape[1] or height < array.shape[0]:
        size = min(width, array.shape[1]), min(height, array.shape[0])
        resized = cv2.resize(array, size, interpolation=cv2.INTER_AREA)
    if resized.shape[:2] != (height, width):
        # Cubic interpolation keeps a photograph sharp, but overshoots a mask's range.
        interpolation = cv2.INTER_CUBIC if array.ndim == 3 else cv2.INTER_LINEAR
        resized = cv2.resize(resized, (width, height), interpolation=interpolation)
    # Rounding can turn a mask's 1 into 1.0000001, which would be read as a range of 0..255.
    return resized.clip(array.min(), array.max()) if array.dtype.kind == "f" else resized
