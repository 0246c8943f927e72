"""Segmentation of a photograph's vessels and optic disc."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import cv2
import numpy as np

from ropml.deidentification import deidentify_photo
from ropml.errors import InputError
from ropml.images import ImageSource, read_photo
from ropml.onnx_networks import OnnxNetwork
from ropml.runtime.process import import_keras
from ropml.segmentation import quality
from ropml.segmentation.bundled_weights import BUNDLED_WEIGHTS
from ropml.segmentation.centrelines import draw_dashes, trace_vessels
from ropml.segmentation.contrast import DOWNSAMPLE_FACTOR, build_disc_input
from ropml.segmentation.frame import WORKING_SIZE, Frame, find_frame
from ropml.segmentation.graphs import read_graphs
from ropml.segmentation.maps import Network, compute_vessel_maps, predict_probabilities
from ropml.segmentation.posterior_pole import detect_posterior_pole

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

MIN_DISC_PROBABILITY = 0.97  # peripheral bifurcations reach 0.95, and most real discs 1
MIN_CANDIDATE_PROBABILITY = 0.8  # from here up to that limit, the flipped inputs decide too
MIN_DISC_DIAMETER = 24  # working pixels: about half the diameter in the widest fields of view

Point = tuple[float, float]
Result = TypeVar("Result", bound="DataclassInstance")


@dataclass(frozen=True, eq=False)
class Segmentation:
    """The vessels and the optic disc, in the photograph's pixels.

    Attributes:
        vessels: A float32 map in 0..1, of shape (height, width). A threshold of 0.5 gives the
            vessels' true width.
        disc: The disc's centre (x, y) in pixels, or None if no disc was detected.
        disc_diameter: In pixels, or None if no disc was detected. If resizing made the disc
            elliptical, this is the geometric mean of its axes.
        problem: Why the photograph is ungradable, or None if it is gradable. A view without the
            posterior pole can be segmented, so that is no `problem` here.
        quality_score: From 0 to 1. Darkness, shadow, glare, blur and noise lower it, and it is at
            most 0.5 if there is a `problem`.
        shows_posterior_pole: Whether the optic disc, or the point from which the vessels radiate,
            is well inside the field. If not, the photograph is neither measured nor graded.
    """

    vessels: np.ndarray
    disc: Point | None
    disc_diameter: float | None
    problem: str | None
    quality_score: float = 0.0
    shows_posterior_pole: bool = False


@dataclass(frozen=True, eq=False)
class WorkingSegmentation:
    """A `Segmentation` in the working frame, whose arrays have sides of `WORKING_SIZE`.

    Attributes:
        photo: The resampled 8-bit RGB photograph.
        vessels: A float32 map in 0..1.
        disc: The disc's centre (x, y) in working pixels, or None.
        disc_diameter: In working pixels, or None.
        problem: Why the photograph is ungradable, or None.
        frame: None if no field of view was detected. `photo` and `vessels` are then zero.
        coverage: The map without dashes, from which `vessels` is rendered at another scale.
        dashes: The thin vessels, as rows of (x, y, dx, dy, width) in working pixels.
        quality_score: As in `Segmentation`.
        shows_posterior_pole: As in `Segmentation`.
        motion: The motion blur of `photo` as from `estimate_motion`, or None if it is unknown.
    """

    photo: np.ndarray
    vessels: np.ndarray
    disc: Point | None
    disc_diameter: float | None
    problem: str | None
    frame: Frame | None
    coverage: np.ndarray | None = None
    dashes: np.ndarray | None = None
    quality_score: float = 0.0
    shows_posterior_pole: bool = False
    motion: complex | None = None

    def to_photo_frame(self, shape: tuple[int, ...]) -> Segmentation:
        """Convert to the pixels of the original photograph, whose array has this `shape`."""
        frame = self.frame
        if frame is None or self.coverage is None or self.dashes is None:
            return Segmentation(np.zeros(shape[:2], np.float32), None, None, self.problem)
        vessels = frame.to_photo(self.coverage)
        _draw_dashes_in_photo(vessels, self.dashes, frame)
        disc = self.disc and frame.point_to_photo(self.disc)
        diameter = self.disc_diameter and self.disc_diameter / frame.scale
        return Segmentation(
            vessels, disc, diameter, self.problem, self.quality_score, self.shows_posterior_pole
        )


class Segmenter:
    """The vessel and disc networks. Call it with a photograph to get a `Segmentation`.

    Args:
        weights: A .keras file from the segmenter pipeline, or None for the bundled weights.
        use_keras: Whether to run the networks with Keras, which can use a GPU. Otherwise ONNX
            Runtime runs them on the CPU, unless `weights` was saved without ONNX graphs.

    Raises:
        InputError: If `weights` is missing or is not a segmenter.
    """

    def __init__(self, weights: Path | None = None, *, use_keras: bool = False) -> None:
        weights = BUNDLED_WEIGHTS if weights is None else Path(weights)
        if not weights.is_file():
            raise InputError(f"{weights}: no such file. Expected a segmenter's .keras file.")
        self._networks: Sequence[Network]
        if not use_keras and (graphs := read_graphs(weights)):
            self._networks = [OnnxNetwork(graph) for graph in graphs.values()]
        else:
            import_keras()
            from ropml.segmentation.network import load_networks

            self._networks = load_networks(weights)

    def __call__(self, photo: np.ndarray, rectangular_field: bool = False) -> Segmentation:
        return self.segment_in_working_frame(photo, rectangular_field).to_photo_frame(photo.shape)

    def segment_in_working_frame(
        self, photo: np.ndarray, rectangular_field: bool = False
    ) -> WorkingSegmentation:
        """Segment an 8-bit RGB array of shape (height, width, 3). See also `find_frame`."""
        return self.segment_batch([photo], rectangular_field)[0]

    def segment_batch(
        self,
        photos: Sequence[np.ndarray],
        rectangular_field: bool = False,
        checks_quality: bool = True,
    ) -> list[WorkingSegmentation]:
        """Segment `photos` with one call of each network. On a CPU, batching gives no speedup.

        Without `checks_quality`, a result with a frame has no `problem`, and the default values of
        `quality_score`, `shows_posterior_pole` and `motion`.
        """
        vessel_network, disc_network = self._networks
        frames = {
            index: frame
            for index, frame in enumerate(find_frame(photo, rectangular_field) for photo in photos)
            if frame and frame.retina_mask.any()
        }
        working_photos = [frame.to_working(photos[index]) for index, frame in frames.items()]
        retina_masks = [frame.retina_mask for frame in frames.values()]
        maps = compute_vessel_maps(vessel_network, working_photos, retina_masks)
        disc_inputs = list(
            map(build_disc_input, working_photos, retina_masks, (coverage for coverage, _ in maps))
        )
        disc_maps = _predict_disc_maps(disc_network, disc_inputs)
        segmentations = map(_interpret_maps, working_photos, frames.values(), maps, disc_maps)
        if checks_quality:
            segmentations = map(_check_quality, segmentations, frames.values())
        by_index = dict(zip(frames, segmentations, strict=True))
        return [by_index.get(index) or _create_blank() for index in range(len(photos))]


def _predict_disc_maps(network: Network, inputs: list[np.ndarray]) -> list[np.ndarray]:
    """Return each input's disc map, averaged over its four flips where the disc is borderline."""
    disc_maps = list(predict_probabilities(network, inputs))
    for index, disc_input in enumerate(inputs):
        if MIN_CANDIDATE_PROBABILITY <= disc_maps[index].max() < MIN_DISC_PROBABILITY:
            flip_codes = (-1, 0, 1)
            flipped_inputs = [cv2.flip(disc_input, code) for code in flip_codes]
            flipped_maps = predict_probabilities(network, flipped_inputs)
            restored_maps = map(cv2.flip, (planes[0] for planes in flipped_maps), flip_codes)
            disc_maps[index] = np.mean([disc_maps[index][0], *restored_maps], axis=0)[None]
    return disc_maps


def _interpret_maps(
    working_photo: np.ndarray, frame: Frame, vessel_maps: np.ndarray, disc_map: np.ndarray
) -> WorkingSegmentation:
    coverage, dashes = trace_vessels(*vessel_maps)
    vessels = coverage.copy()
    draw_dashes(vessels, dashes, 1.0, 0, 0)
    disc, diameter = locate_disc(disc_map[0])
    return WorkingSegmentation(
        working_photo, vessels, disc, diameter, None, frame, coverage, dashes
    )


def _check_quality(segmentation: WorkingSegmentation, frame: Frame) -> WorkingSegmentation:
    """Return a copy with the results of the field, quality and posterior-pole checks."""
    photo, vessels, disc = segmentation.photo, segmentation.vessels, segmentation.disc
    if problem := find_field_problem(photo, frame):
        assessment = quality.Quality(0.0, problem)
    else:
        assessment = quality.assess_quality(photo, frame, vessels)
    if assessment.problem == quality.NO_RETINA:
        return WorkingSegmentation(
            photo, np.zeros_like(vessels), None, None, assessment.problem, frame
        )
    shows_pole = not frame.problem and detect_posterior_pole(vessels, frame.retina_mask, disc)
    return replace(
        segmentation,
        problem=assessment.problem,
        quality_score=assessment.score,
        shows_posterior_pole=shows_pole,
        motion=assessment.motion,
    )


def find_field_problem(working_photo: np.ndarray, frame: Frame) -> str | None:
    """Return `frame.problem`, or the more basic reason if `working_photo` shows no lit retina."""
    if not frame.problem:
        return None
    # The networks are unreliable at an unknown scale, so only colour and texture are checked.
    no_vessels = np.zeros(working_photo.shape[:2], np.float32)
    problem = quality.assess_quality(working_photo, frame, no_vessels).problem
    return problem if problem in (quality.NO_RETINA, quality.DARK) else frame.problem


def _draw_dashes_in_photo(vessels: np.ndarray, dashes: np.ndarray, frame: Frame) -> None:
    """Draw `dashes`, given in working pixels, in place on a map of the photograph's size."""
    zoom = 1 / frame.axis_scales.min()  # the larger zoom keeps consecutive dashes connected
    if frame.width != frame.height:
        relative_zooms = 1 / (zoom * frame.axis_scales)
        tangents = dashes[:, 2:4] * relative_zooms
        dashes = np.c_[
            (dashes[:, :2] + 0.5) * relative_zooms - 0.5,
            tangents / np.hypot(*tangents.T)[:, None],
            frame.widths_to_photo(dashes[:, 4], dashes[:, 2:4]) / zoom,
        ]
    draw_dashes(vessels, dashes, zoom, frame.left, frame.top)


def _create_blank() -> WorkingSegmentation:
    black = np.zeros((WORKING_SIZE, WORKING_SIZE, 3), np.uint8)
    vessels = np.zeros(black.shape[:2], np.float32)
    return WorkingSegmentation(black, vessels, None, None, quality.NO_RETINA, None)


def segment(
    photo: ImageSource,
    weights: str | os.PathLike[str] | None = None,
    *,
    rectangular_field: bool = False,
) -> Segmentation:
    """Segment the vessels and the optic disc of a photograph.

    Args:
        photo: A path, or an RGB array of shape (height, width, 3).
        weights: A .keras file from the segmenter pipeline, or None for the bundled weights.
        rectangular_field: Set it for a camera whose images show no round rim. Otherwise such an
            image is taken for a crop of unknown scale, with the `problem` "cropped field".

    Returns:
        The segmentation in the photograph's pixels. For an ungradable photograph, `problem` gives
        the reason.

    Raises:
        InputError: If `photo` or `weights` cannot be read.

    Examples:
        >>> from ropml.synthetic import draw_retina
        >>> segmentation = segment(draw_retina(tortuosity=0.5, dilation=0.5, seed=0).photo)
        >>> segmentation.vessels.shape, segmentation.problem
        ((480, 640), None)
    """
    segmenter = load_segmenter(weights)
    deidentified = deidentify_photo(read_photo(photo))  # burned-in text would segment as vessels
    return override_problem(segmenter(deidentified.pixels, rectangular_field), deidentified.problem)


def override_problem(result: Result, problem: str | None) -> Result:
    """Give a segmentation or a vessel map de-identification's `problem`, if there is one."""
    return replace(result, problem=problem, quality_score=0.0) if problem else result


def load_segmenter(weights: str | os.PathLike[str] | None = None) -> Segmenter:
    """Load a segmenter, reusing the last one if its file is the same and unmodified.

    Args:
        weights: A .keras file from the segmenter pipeline, or None for the bundled weights.

    Returns:
        A segmenter that is shared with other callers.

    Raises:
        InputError: If `weights` is missing or is not a segmenter.
    """
    path = BUNDLED_WEIGHTS if weights is None else Path(weights).resolve()
    return _load_cached_segmenter(path, path.is_file() and path.stat().st_mtime_ns)


@lru_cache(maxsize=1)
def _load_cached_segmenter(weights: Path, _mtime_ns: int) -> Segmenter:
    return Segmenter(weights)


def locate_disc(probabilities: np.ndarray) -> tuple[Point, float] | tuple[None, None]:
    """Return the centre and diameter, in working pixels, of a coarse map's most probable disc."""
    region_count, region_labels = cv2.connectedComponents((probabilities > 0.3).view(np.uint8))
    if region_count == 1:
        return None, None
    best_label = 1 + np.bincount(region_labels.ravel(), probabilities.ravel() ** 4)[1:].argmax()
    region = probabilities * (region_labels == best_label)
    rows, columns = np.nonzero(region > region.max() / 2)
    diameter = 2 * DOWNSAMPLE_FACTOR * float(np.sqrt(len(rows) / np.pi))
    if region.max() < MIN_DISC_PROBABILITY or diameter < MIN_DISC_DIAMETER:
        return None, None
    x, y = ((float(indices.mean()) + 0.5) * DOWNSAMPLE_FACTOR - 0.5 for indices in (columns, rows))
    return (x, y), diameter
