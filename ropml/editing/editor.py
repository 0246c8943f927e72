"""Separating a photograph into background and vessels, and rendering the vessels again."""

from collections.abc import Sequence
from functools import cached_property, lru_cache

import cv2
import numpy as np
from scipy.stats import rankdata

from ropml.editing.background import interpolate_background
from ropml.editing.centrelines import CentrelineBender, TracedVessel, compute_normals
from ropml.editing.erasure import find_erasable_pixels, inpaint_vessels
from ropml.editing.kernels import apply_density
from ropml.editing.profiles import Profile
from ropml.errors import InputError

LEVEL_OFFSET = 8.0  # added to 8-bit levels before the logarithm, which would amplify dark noise
# Lengths in units of `spacing`.
BLUR_MARGIN = 3.5  # beyond a vessel's traced edge
PROTECTION_TAPER = 12.0
# The thinnest vessels are mostly blur: this quantile of the sections' widths, times this fraction.
BLUR_QUANTILE, BLUR_FRACTION = 0.1, 0.85
VEIN_BIAS = 0.25  # the darkest vessel takes this much more of a widening, and less of a bending
WIDTH_FACTOR_RANGE, CURVATURE_FACTOR_RANGE = (0.5, 2.0), (0.25, 4.0)
MAX_CACHED_BENDS = 16

Geometry = list[tuple[np.ndarray, float]]  # each vessel's new centreline and width factor


class UneditablePhotoError(InputError):
    """A photograph's vessels cannot be edited. `problem` is the reason."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        self.problem = problem

    def __str__(self) -> str:
        return f"The photograph's vessels cannot be edited: {self.problem}."


class VesselEditor:
    """Edits one photograph any number of times. Vessels are additive in optical density.

    Args:
        photo: 8-bit RGB, of shape (height, width, 3).
        vessels: The vessels to edit. Any others stay in the background.
        retina_mask: Boolean, of shape (height, width).
        disc_mask: Boolean, of the same shape. The disc and the retina's rim are never changed.
        spacing: Pixels between a vessel's points, about 1/640 of the field of view.
        vessel_map: 8-bit vessel coverage of the same shape, for `erase` and `edit_map`. None stands
            for an empty map.
    """

    def __init__(
        self,
        photo: np.ndarray,
        vessels: Sequence[TracedVessel],
        retina_mask: np.ndarray,
        disc_mask: np.ndarray,
        spacing: float,
        vessel_map: np.ndarray | None = None,
    ) -> None:
        self._photo, self._spacing = np.ascontiguousarray(photo), spacing
        self._retina_mask = retina_mask
        self._map = np.zeros(retina_mask.shape, np.uint8) if vessel_map is None else vessel_map
        is_editable = np.pad(retina_mask & ~disc_mask, 1).view(np.uint8)
        distances = cv2.distanceTransform(is_editable, cv2.DIST_L2, 5)[1:-1, 1:-1] / spacing
        self._pixel_weights = np.clip(distances / BLUR_MARGIN, 0, 1)
        self._weight_map = (
            np.sin(np.pi / 2 * np.clip(distances / PROTECTION_TAPER - 0.25, 0, 1)) ** 2
        )
        widest_first = sorted(vessels, key=lambda vessel: -vessel.width)
        density = self._compute_density(widest_first)
        # Each is subtracted in turn, so that a junction's density is counted once.
        residual, self._vessels, self._profiles = density.copy(), [], []
        for vessel in widest_first:
            profile = Profile.extract(residual, vessel.points, self._get_radius(vessel))
            if profile.section.sum() > 0:  # otherwise it is no darker than its background
                profile.add_to_image(residual, vessel.points, sign=-1)
                self._vessels.append(vessel)
                self._profiles.append(profile)
        if not self._vessels:
            raise UneditablePhotoError("no vessel is darker than its background")
        self._vessel_density = density - residual
        sigmas = [profile.sigma for profile in self._profiles]
        self._blur_sigma = BLUR_FRACTION * float(np.quantile(sigmas, BLUR_QUANTILE))
        bender = CentrelineBender(self._vessels, self._get_weights, spacing)
        self._vein_biases = biases = VEIN_BIAS * self._score_veins()
        # Edits that differ only in width share their centrelines.
        self._bend_vessels = lru_cache(MAX_CACHED_BENDS)(
            lambda factor, seed: bender.bend(factor ** (1 - biases), np.random.default_rng(seed))
        )

    def edit(self, width_factor: float, curvature_factor: float, seed: int) -> np.ndarray:
        """Return the 8-bit RGB photograph with its vessels' width and mean curvature scaled.

        Raises:
            InputError: If a factor is outside its range.
        """
        change = -self._vessel_density
        geometry = self._plan_geometry(width_factor, curvature_factor, seed)
        self._render_vessels(change, self._profiles, geometry, self._blur_sigma)
        return apply_density(self._photo, change, self._pixel_weights, LEVEL_OFFSET)

    def edit_map(self, width_factor: float, curvature_factor: float, seed: int) -> np.ndarray:
        """Return the 8-bit vessel map, with the geometry that `edit` gives the photograph."""
        profiles, coverage = self._map_profiles
        change = -coverage
        geometry = self._plan_geometry(width_factor, curvature_factor, seed)
        self._render_vessels(change, profiles, geometry, blur_sigma=0.0)
        levels = self._map + 255 * change[..., 0] * self._pixel_weights
        return np.rint(levels).clip(0, 255).astype(np.uint8)

    def compute_edited_vessels(
        self, width_factor: float, curvature_factor: float, seed: int
    ) -> list[TracedVessel]:
        """Return the vessels that `edit` renders. Their points are no longer evenly spaced."""
        geometry = self._plan_geometry(width_factor, curvature_factor, seed)
        return [
            TracedVessel(
                points, vessel.width * (1 + (factor - 1) * self._get_weights(points).mean())
            )
            for vessel, (points, factor) in zip(self._vessels, geometry, strict=True)
        ]

    def erase(self) -> np.ndarray:
        """Return the 8-bit RGB photograph with its vessels inpainted, on the disc too."""
        return inpaint_vessels(self._photo, self._find_erasable(), self._retina_mask, self._spacing)

    def erase_map(self) -> np.ndarray:
        """Return the 8-bit vessel map without what `erase` inpaints. Solid marks remain."""
        return self._map * ~self._find_erasable()

    def _find_erasable(self) -> np.ndarray:
        is_traced = self._draw_bands(self._vessels)
        return find_erasable_pixels(self._map, is_traced, self._vessels, self._spacing)

    @cached_property
    def _map_profiles(self) -> tuple[list[Profile], np.ndarray]:
        """The map's cross-sections along the vessels, and the coverage that they add up to."""
        coverage = np.repeat(self._map[..., None] / np.float32(255), 3, axis=2)
        residual, profiles = coverage.copy(), []
        for vessel in self._vessels:
            profiles.append(Profile.extract(residual, vessel.points, self._get_radius(vessel)))
            profiles[-1].add_to_image(residual, vessel.points, sign=-1)
        return profiles, coverage - residual

    def _plan_geometry(self, width_factor: float, curvature_factor: float, seed: int) -> Geometry:
        _check_factor("width_factor", width_factor, WIDTH_FACTOR_RANGE)
        _check_factor("curvature_factor", curvature_factor, CURVATURE_FACTOR_RANGE)
        centrelines = self._bend_vessels(curvature_factor, seed)
        return list(zip(centrelines, width_factor ** (1 + self._vein_biases), strict=True))

    def _render_vessels(
        self, image: np.ndarray, profiles: list[Profile], geometry: Geometry, blur_sigma: float
    ) -> None:
        for profile, (points, factor) in zip(profiles, geometry, strict=True):
            weights = self._get_weights(points)
            # Stretching also scales the vessel's offsets from its traced line, which would bend it.
            offsets = (factor - 1) * weights * profile.centre_offsets
            scaled = profile.scale_width(factor, weights, blur_sigma)
            scaled.add_to_image(image, points - offsets * compute_normals(points))

    def _get_radius(self, vessel: TracedVessel) -> float:
        return vessel.width / 2 + BLUR_MARGIN * self._spacing

    def _get_weights(self, points: np.ndarray) -> np.ndarray:
        indices = np.rint([points.imag, points.real]).astype(int)
        return self._weight_map.take(np.ravel_multi_index(indices, self._weight_map.shape, "clip"))

    def _draw_bands(self, vessels: Sequence[TracedVessel]) -> np.ndarray:
        """Return the boolean mask of the pixels that `vessels` and their blur cover."""
        bands = np.zeros(self._retina_mask.shape, np.uint8)
        for vessel in vessels:
            polyline = np.rint(np.c_[vessel.points.real, vessel.points.imag]).astype(np.int32)
            thickness = round(2 * self._get_radius(vessel) - self._spacing)
            cv2.polylines(bands, [polyline], False, 1, thickness)
        return bands.view(bool)

    def _compute_density(self, vessels: Sequence[TracedVessel]) -> np.ndarray:
        """Return log(background / photograph), with the background interpolated under vessels."""
        log_photo = np.log(self._photo + np.float32(LEVEL_OFFSET))
        is_background = self._retina_mask & ~self._draw_bands(vessels)
        background = interpolate_background(log_photo, is_background, self._spacing)
        return (background - log_photo) * self._retina_mask[..., None]

    def _score_veins(self) -> np.ndarray:
        """Return about -1 for the palest vessel to 1 for the darkest, with a mean of 0 by length.

        Veins are darker than arteries. The score stands in for that distinction, which is not made.
        """
        ranks = rankdata([profile.section.max() for profile in self._profiles])
        lengths = [len(vessel.points) for vessel in self._vessels]
        return 2 * (ranks - np.average(ranks, weights=lengths)) / len(ranks)


def _check_factor(name: str, value: float, limits: tuple[float, float]) -> None:
    if not limits[0] <= value <= limits[1]:
        raise InputError(f"{name} must be from {limits[0]} to {limits[1]}, but is {value}.")
