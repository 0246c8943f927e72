"""Displacing centrelines to scale their curvature, while branches stay joined.

Points are complex numbers, x + iy in pixels. Lengths in this module's constants are in samples of
a centreline, which are one pixel apart in a field of view 640 pixels across.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
from scipy.ndimage import gaussian_filter1d, maximum_filter1d
from scipy.spatial import KDTree

NOISE_SIGMA = 2.5  # shorter waves are tracing noise, and are not amplified
COURSE_SIGMA = 20.0  # longer waves are the vessel's course, which stays
END_TAPER = 12
MAX_DISPLACEMENT = 14.0
ENVELOPE_SIZE = 41  # of the window within which the largest wave sets the limit
# The candidate multipliers of a vessel's own waves.
GAINS = np.array([0, 0.25, 0.5, 0.75, 1, 1.3, 1.7, 2.2, 2.8, 3.6, 4.6, 6, 8, 12])
UNIT_GAIN_INDEX = GAINS.tolist().index(1)
PASS_COUNT = 2  # of solving for the gains and joining the branches
JUNCTION_GAP = 4.0  # an end this close to another vessel's edge is joined to it
JUNCTION_SIGMA = 20.0  # over which a branch follows its parent's displacement
JITTER_AMPLITUDE, JITTER_WAVELENGTH = 1.5, 400.0

# Maps points to weights in 0..1. Vessels are fixed where it is 0.
WeightFunction = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class TracedVessel:
    """A traced vessel.

    Attributes:
        points: Its centreline, as evenly spaced x + iy in pixels.
        width: Its mean width in pixels.
    """

    points: np.ndarray
    width: float


def compute_normals(points: np.ndarray) -> np.ndarray:
    tangents = np.empty_like(points)  # np.gradient's result, without its overhead per call
    tangents[1:-1] = (points[2:] - points[:-2]) / 2
    tangents[0], tangents[-1] = points[1] - points[0], points[-1] - points[-2]
    return 1j * tangents / np.maximum(np.abs(tangents), 1e-9)


@lru_cache(maxsize=4096)
def compute_end_taper(point_count: int, length: float) -> np.ndarray:
    """Return read-only weights that rise from 0 at both ends to 1 after `length` points."""
    distances = np.minimum(np.arange(point_count), np.arange(point_count)[::-1])
    weights = np.sin(np.pi / 2 * np.minimum(distances / length, 1)) ** 2
    weights.flags.writeable = False
    return weights


class CentrelineBender:
    """Bends one set of vessels any number of times.

    Args:
        vessels: The traced vessels.
        get_weights: Where the vessels may move.
        spacing: The distance between points, in pixels.
    """

    def __init__(
        self, vessels: Sequence[TracedVessel], get_weights: WeightFunction, spacing: float
    ) -> None:
        self._vessels, self._spacing = vessels, spacing
        self._weights = [get_weights(vessel.points) for vessel in vessels]
        pairs = list(zip(vessels, self._weights, strict=True))
        self._waves = [_Waves.extract(vessel.points, weights, spacing) for vessel, weights in pairs]
        self._jitter_tapers = [
            weights * compute_end_taper(len(weights), 2 * END_TAPER) for weights in self._weights
        ]
        self._junctions = list(_find_junctions(vessels, spacing))

    def bend(self, factors: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        """Return each vessel's points, with its mean curvature multiplied by its factor.

        All vessels are also shifted by one smooth random field, so that a factor of 1 resamples
        them as any other factor does.
        """
        wavelength, amplitude = JITTER_WAVELENGTH * self._spacing, JITTER_AMPLITUDE * self._spacing
        wave_vector = np.exp(2j * np.pi * rng.random()) * 2 * np.pi / wavelength
        phase = 2 * np.pi * rng.random()
        jitters = [
            amplitude * np.exp(1j * ((vessel.points * wave_vector).real + phase)) * taper
            for vessel, taper in zip(self._vessels, self._jitter_tapers, strict=True)
        ]
        displacements = self._join_branches(jitters)
        targets = [
            factor * _compute_mean_curvature(waves.points + shift)
            for waves, factor, shift in zip(self._waves, factors, displacements, strict=True)
        ]
        # Jitter and joins also curve a vessel, so each pass allows for those of the pass before.
        bends = [np.zeros_like(jitter) for jitter in jitters]
        for _ in range(PASS_COUNT if np.any(factors != 1) else 0):
            bends = [
                waves.solve_bend(shift - bend, target)
                for waves, shift, bend, target in zip(
                    self._waves, displacements, bends, targets, strict=True
                )
            ]
            displacements = self._join_branches(list(map(np.add, jitters, bends)))
        return [
            vessel.points + shift
            for vessel, shift in zip(self._vessels, displacements, strict=True)
        ]

    def _join_branches(self, displacements: list[np.ndarray]) -> list[np.ndarray]:
        """Return `displacements` with each end that touches another vessel following it."""
        joined = [displacement.copy() for displacement in displacements]
        for branch, direction, parent, point_index in self._junctions:
            displacement = joined[branch][::direction]
            mismatch = joined[parent][point_index] - displacement[0]
            distances = np.arange(len(displacement))
            decay = np.exp(-((distances / JUNCTION_SIGMA) ** 2)) * (1 - distances / distances[-1])
            displacement += mismatch * decay * self._weights[branch][::direction]
        return joined


@dataclass(frozen=True)
class _Waves:
    """A vessel's points, and its candidate displacements, one for each of `GAINS`."""

    points: np.ndarray
    candidates: np.ndarray

    @classmethod
    def extract(cls, points: np.ndarray, weights: np.ndarray, spacing: float) -> Self:
        smooth_points = _smooth_polyline(points, NOISE_SIGMA)
        waves = smooth_points - _smooth_polyline(points, COURSE_SIGMA)
        waves *= weights * compute_end_taper(len(points), END_TAPER)
        # The limit is local, so that one large bend does not restrict the rest of the vessel.
        envelope = gaussian_filter1d(
            maximum_filter1d(np.abs(waves), ENVELOPE_SIZE), COURSE_SIGMA / 2
        )
        limits = MAX_DISPLACEMENT * spacing / np.maximum(envelope, 1e-9)
        return cls(points, np.minimum(GAINS[:, None] - 1, limits) * waves)

    def solve_bend(self, shift: np.ndarray, target: float) -> np.ndarray:
        """Return the displacement that, added to `shift`, gives the mean curvature `target`."""
        curvatures = _compute_mean_curvature(self.points + shift + self.candidates)
        # Search on one side of the original only, along which the curvature changes monotonically.
        sign = 1 if target >= curvatures[UNIT_GAIN_INDEX] else -1
        indices = np.arange(len(GAINS))[UNIT_GAIN_INDEX::sign]
        monotonic = np.maximum.accumulate(sign * curvatures[indices])
        position = np.interp(sign * target, monotonic, indices)
        return np.maximum(1 - np.abs(np.arange(len(GAINS)) - position), 0) @ self.candidates


def _compute_mean_curvature(points: np.ndarray) -> np.ndarray:
    """Return the mean absolute curvature of each polyline along the last axis.

    The ends, which are fixed, have less weight. Otherwise the middle would make up for them.
    """
    steps = points[..., 1:] - points[..., :-1]
    angles = np.abs(np.angle(steps[..., 1:] * steps[..., :-1].conj()))
    weights = compute_end_taper(points.shape[-1], 2 * END_TAPER)[1:-1]
    return angles @ weights / (np.abs(steps[..., 1:]) @ weights)


def _smooth_polyline(points: np.ndarray, sigma: float) -> np.ndarray:
    """Gaussian smoothing with point reflection at the ends, which keeps them in place."""
    margin = int(4 * sigma) + 1
    padded = np.pad(points, margin, "reflect", reflect_type="odd")
    return gaussian_filter1d(padded, sigma)[margin:-margin]


def _find_junctions(
    vessels: Sequence[TracedVessel], spacing: float
) -> Iterator[tuple[int, int, int, int]]:
    """Yield (branch, direction, parent, the parent's point) for each end that touches a vessel.

    Vessels are indices. `direction` is 1 for a branch's first point and -1 for its last.
    """
    points = np.concatenate([vessel.points for vessel in vessels])
    counts = [len(vessel.points) for vessel in vessels]
    vessel_indices, starts = np.repeat(np.arange(len(vessels)), counts), np.cumsum([0, *counts])
    reaches = np.repeat([vessel.width / 2 for vessel in vessels], counts) + JUNCTION_GAP * spacing
    tree = KDTree(np.c_[points.real, points.imag])
    for index in np.argsort([-vessel.width for vessel in vessels]):  # parents before branches
        for direction, end in ((1, starts[index]), (-1, starts[index + 1] - 1)):
            nearby = np.array(tree.query_ball_point(tree.data[end], reaches.max()))
            gaps = np.abs(points[nearby] - points[end]) - reaches[nearby]
            gaps[vessel_indices[nearby] == index] = np.inf
            if gaps.min() > 0:
                continue
            junction = nearby[gaps.argmin()]
            parent = vessel_indices[junction]
            yield index, direction, parent, junction - starts[parent]
