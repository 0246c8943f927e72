"""Train the vessel network."""

from collections.abc import Iterator
from itertools import pairwise

import cv2
import numpy as np

from ropml.editing import TracedVessel, UneditablePhotoError, VesselEditor
from ropml.editing.severities import plan_edits
from ropml.measures import Unmeasurable
from ropml.measures.features import find_segments
from ropml.runtime.process import import_keras
from ropml.segmentation import patches
from ropml.segmentation.contrast import build_vessel_input
from ropml.segmentation.strokes import compute_centreline_lengths, compute_stroke_labels
from ropml.stages.segmenter import VESSELS
from ropml.stages.segmenter.prepare import load_example
from ropml.stages.segmenter.train import SegmenterTrainSettings, select_training_rows, train_network
from ropml.study.settings import read_section

EDITED_FRACTION = 0.2  # of the patches of a stroke-annotated photograph
RIDGE_BAND_SIGMA = 1.3  # px: widens a one-pixel ridge into a band that can be traced


def run() -> None:
    import_keras()
    from ropml.segmentation.network import build_vessel_network

    settings = read_section("vessels", SegmenterTrainSettings)
    rows = select_training_rows(settings, "vessels", "strokes")
    examples = {index: list(build_examples(index, kind)) for index, kind in rows.kind.items()}
    stroke_indices = set(rows.index[rows.kind == "strokes"])

    def sample_patch(example_index: int, rng: np.random.Generator) -> np.ndarray:
        versions = examples[example_index]
        if example_index not in stroke_indices:
            return patches.sample_vessel_patch(versions[0], rng)
        return patches.sample_stroke_patch(
            versions[-1 if rng.random() < EDITED_FRACTION else 0], rng
        )

    train_network(build_vessel_network, sample_patch, rows, settings, is_paired=True).save(VESSELS)


def build_examples(example_index: int, kind: str) -> Iterator[np.ndarray]:
    """Yield a photograph with its labels and, for strokes, a copy with plus-like vessels."""
    photo, mask, centreline_lengths, retina_mask = load_example(example_index)
    if kind != "strokes":
        yield _stack_example(photo, mask, centreline_lengths, np.ones_like(mask), retina_mask)
        return
    example = _label_strokes(photo, mask > 0.5, retina_mask)
    yield example
    try:
        editor = _create_editor(photo, example[..., patches.COVERAGE_CHANNEL], retina_mask)
    except (UneditablePhotoError, Unmeasurable):  # it has too few strokes to trace
        return
    *_, (_, width_factor, curvature_factor, seed) = plan_edits(
        "both", np.random.default_rng(example_index)
    )
    strokes = editor.edit_map(1.0, curvature_factor, seed) > 127
    yield _label_strokes(editor.edit(width_factor, curvature_factor, seed), strokes, retina_mask)


def _create_editor(photo: np.ndarray, ridges: np.ndarray, retina_mask: np.ndarray) -> VesselEditor:
    """Return an editor of the labelled vessels, whose map is a band around each of `ridges`."""
    bands = np.minimum(8 * cv2.GaussianBlur(ridges, (0, 0), RIDGE_BAND_SIGMA), 1)
    segments = find_segments(bands)
    points = segments.mask_points @ [1, 1j]
    vessels = [
        TracedVessel(points[start:stop], float(segments.widths[start:stop].mean()))
        for start, stop in pairwise(segments.lines.bounds)
    ]
    no_disc = np.zeros_like(retina_mask)
    return VesselEditor(photo, vessels, retina_mask, no_disc, 1.0, (255 * bands).astype(np.uint8))


def _label_strokes(photo: np.ndarray, strokes: np.ndarray, retina_mask: np.ndarray) -> np.ndarray:
    green = build_vessel_input(photo, retina_mask)[..., 1].copy()
    target, weight = compute_stroke_labels(green, strokes)
    centreline_lengths = compute_centreline_lengths(target > 0)
    return _stack_example(photo, target, centreline_lengths, weight, retina_mask)


def _stack_example(
    photo: np.ndarray,
    target: np.ndarray,
    centreline_lengths: np.ndarray,
    weight: np.ndarray,
    retina_mask: np.ndarray,
) -> np.ndarray:
    # Without this blur, downscaling a patch would disconnect the centreline.
    centreline_lengths = cv2.GaussianBlur(centreline_lengths, (0, 0), 0.55)
    channels = [photo, target, centreline_lengths, weight * retina_mask, retina_mask]
    return np.dstack(channels).astype(np.float32)
