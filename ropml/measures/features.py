"""Extraction of vessel segments from a probability map, and of the 143 features from those."""

from dataclasses import dataclass

import numpy as np

from ropml.errors import InputError
from ropml.measures.canvas import Canvas, prepare_canvas
from ropml.measures.catalogue import CATALOGUE, FAMILIES, MAX_TORTUOSITY, STATISTICS
from ropml.measures.centreline import fit_centrelines
from ropml.measures.errors import EMPTY_ANNULUS, TOO_SHORT, Unmeasurable
from ropml.measures.lines import Polylines
from ropml.measures.skeleton import compute_skeleton, split_skeleton
from ropml.measures.statistics import compute_statistics
from ropml.measures.tracing import MIN_SEGMENT_LENGTH, trace_segments

ANNULUS_RADII = (0.6, 6.0)  # disc diameters from the disc's centre
DEFAULT_DISC_FRACTION = 1 / 12  # of the mask's longer side, if `disc_diameter` is None
MIN_ASPECT_RATIO = 3.0  # length over width: a segment below this is a blob, not a vessel
FULL_WEIGHT_LENGTH = 60.0  # steps: a shorter segment has a weight below 1


@dataclass(frozen=True)
class Segments:
    """The vessel segments of a mask.

    Attributes:
        lines: The centrelines, in canvas coordinates, which may be flipped or transposed.
        widths: The vessel width at each point, in pixels.
        point_weights: The confidence of the fit at each point.
        canvas: The preprocessed mask.
        disc: The disc's centre in canvas coordinates, or None.
    """

    lines: Polylines
    widths: np.ndarray
    point_weights: np.ndarray
    canvas: Canvas
    disc: complex | None

    @property
    def mask_points(self) -> np.ndarray:
        """The points of `lines` as (x, y) in the input mask, of shape (point_count, 2)."""
        return self.canvas.to_mask_points(self.lines.points)


class MaskTracer:
    """Traces a probability map as a whole and around its disc, from one skeleton.

    Raises:
        Unmeasurable: If the map is empty, or mostly foreground.
    """

    def __init__(self, probability: np.ndarray) -> None:
        self._default_diameter = DEFAULT_DISC_FRACTION * max(probability.shape)
        self._canvas = prepare_canvas(probability)
        self._skeleton = compute_skeleton(self._canvas.mask)
        self._all_segments: Segments | None = None

    def find_segments(
        self, disc: tuple[float, float] | None = None, disc_diameter: float | None = None
    ) -> Segments:
        """Return the segments in the annulus around `disc`, or all of them if it is None."""
        canvas, skeleton = self._canvas, self._skeleton
        if disc is None:
            self._all_segments = self._all_segments or _fit_segments(canvas, skeleton, None)
            return self._all_segments
        centre = canvas.to_canvas_point(disc)
        rows, columns = np.divmod(skeleton, canvas.mask.shape[1])
        distance = np.abs(columns + 1j * rows - centre) / (disc_diameter or self._default_diameter)
        skeleton = skeleton[(distance >= ANNULUS_RADII[0]) & (distance <= ANNULUS_RADII[1])]
        if len(skeleton) == 0:
            raise Unmeasurable(EMPTY_ANNULUS)
        return _fit_segments(canvas, skeleton, centre)


def compute_features(segments: Segments) -> dict[str, float]:
    """Return the features of `CATALOGUE` by name. Those that need a disc are NaN without one."""
    values = compute_family_values(segments)
    nan_row = [np.nan] * len(STATISTICS)
    rows = [compute_statistics(*values[name]) if name in values else nan_row for name in FAMILIES]
    return dict(zip(CATALOGUE, np.concatenate(rows).tolist(), strict=True))


def find_segments(
    probability: np.ndarray,
    disc: tuple[float, float] | None = None,
    disc_diameter: float | None = None,
) -> Segments:
    """Trace and fit the vessel segments. See `vessel_features` for the parameters and errors."""
    if disc is not None and not (np.shape(disc) == (2,) and np.isfinite(disc).all()):
        raise InputError(f"disc: expected a finite (x, y) in pixels or None, received {disc!r}.")
    if disc_diameter is not None and not 0 < disc_diameter < np.inf:
        raise InputError(
            f"disc_diameter: expected a positive number of pixels, received {disc_diameter!r}."
        )
    return MaskTracer(probability).find_segments(disc, disc_diameter)


def _fit_segments(canvas: Canvas, skeleton: np.ndarray, disc: complex | None) -> Segments:
    lines, widths, visibility, point_weights = fit_centrelines(
        *trace_segments(split_skeleton(skeleton, canvas.mask.shape), canvas), canvas
    )
    min_lengths = np.maximum(
        MIN_SEGMENT_LENGTH * canvas.step,
        MIN_ASPECT_RATIO * lines.sum_per_line(widths) / lines.counts,
    )
    is_valid = (lines.lengths >= min_lengths) & (lines.sum_per_line(visibility) > lines.counts / 2)
    is_valid &= lines.lengths <= MAX_TORTUOSITY * lines.chords
    if not is_valid.any():
        raise Unmeasurable(TOO_SHORT)
    point_mask = lines.repeat_per_point(is_valid)
    return Segments(
        Polylines(lines.points[point_mask], lines.counts[is_valid]),
        widths[point_mask],
        point_weights[point_mask],
        canvas,
        disc,
    )


def compute_family_values(segments: Segments) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Return each family's values and weights, per segment or per point. `ddc` requires a disc."""
    lines = segments.lines
    arc_length, chord = lines.lengths, lines.chords
    curvature = np.minimum(np.abs(lines.curvature), 1 / segments.canvas.step)  # bounded at cusps
    ds = lines.spacing.copy()
    ds[[lines.first, lines.last]] /= 2
    ic, isc = lines.sum_per_line(curvature * ds), lines.sum_per_line(curvature**2 * ds)
    values = {
        "cti": np.maximum(arc_length / chord, 1),  # rounding can give a straight line less than 1
        "ic": ic,
        "isc": isc,
        "ic_lc": ic / arc_length,
        "isc_lc": isc / arc_length,
        "ic_lx": ic / chord,
        "isc_lx": isc / chord,
        "asd": lines.sum_per_line(segments.widths * ds) / lines.sum_per_line(ds),
    }
    if segments.disc is not None:
        values["ddc"] = np.abs(lines.points[[lines.first, lines.last]] - segments.disc).max(axis=0)
    # Short segments are unstable under small changes of the mask, so weight grows with length.
    weights = np.interp(
        arc_length / segments.canvas.step, [MIN_SEGMENT_LENGTH, FULL_WEIGHT_LENGTH], [1e-3, 1]
    )
    return {name: (value, weights) for name, value in values.items()} | {
        "curvature": (curvature, ds * segments.point_weights),
        "apd": (segments.widths, ds),
    }
