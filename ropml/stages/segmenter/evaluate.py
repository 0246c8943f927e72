"""Evaluate the trained networks on held-out photographs, and log the run."""

from contextlib import suppress
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field
from tqdm import tqdm

from ropml.errors import InputError
from ropml.images import read_mask, read_photo, write_png
from ropml.measures import DEFAULT_CONCEPTS, Unmeasurable, vessel_features
from ropml.segmentation import Segmenter, WorkingSegmentation, draw_overlay
from ropml.segmentation.scores import compute_centreline_f1, compute_dice, compute_icc
from ropml.settings import Settings
from ropml.stages.segmenter import EVALUATION, INDEX, METRICS, WEIGHTS
from ropml.stages.segmenter.track import log_results
from ropml.study.settings import read_section
from ropml.study.tables import write_json

SCORE_COLUMNS = ("gradable", "dice", "centreline_f1", "disc_inside", "disc_diameter_ratio")
# The concepts in the working frame, as a study measures them, then on the full-size mask.
COMPARED_FEATURES = [*DEFAULT_CONCEPTS, *(f"{name}_own_pixels" for name in DEFAULT_CONCEPTS)]


class SegmenterEvaluateSettings(Settings):
    split: Literal["validation", "test"] = Field(
        "validation", description="Select models on validation. Evaluate on test once, at the end."
    )


def run() -> None:
    split = read_section("evaluate", SegmenterEvaluateSettings).split
    table = pd.read_csv(INDEX, index_col="number", dtype={"source": str})
    table = table[table.split == split]
    if table.empty:
        raise InputError(f"params.yaml: the {split} split is empty. Increase prepare.{split}.")
    segmenter, rows = Segmenter(WEIGHTS), []
    for row in tqdm(table.itertuples(), "Scoring", len(table), disable=None):
        segmentation = segmenter.segment_in_working_frame(read_photo(row.photo))
        rows.append(score_segmentation(segmentation, read_mask(row.mask), row.kind))
        overlay = draw_overlay(
            segmentation.photo, segmentation.vessels, segmentation.disc, segmentation.disc_diameter
        )
        write_png(EVALUATION / "overlays" / f"{row.Index}.png", overlay)
    table = table[["source", "photo"]].join(pd.DataFrame(rows, table.index))
    table.to_csv(EVALUATION / "photographs.csv")
    summary = {
        str(source): summarise_scores(source_rows)
        for source, source_rows in table.groupby("source", sort=False)
    }
    write_json(METRICS, {split: summary})
    log_results()


def score_segmentation(
    segmentation: WorkingSegmentation, reference: np.ndarray, kind: str
) -> dict[str, Any]:
    """Compare masks at the photograph's size, and concepts at that size and the working size."""
    frame, mask = segmentation.frame, reference > 0.5
    assert frame is not None  # the prepare stage rejects photographs without a frame
    photo_segmentation = segmentation.to_photo_frame(reference.shape)
    scores: dict[str, Any] = {
        "problem": segmentation.problem,
        "gradable": segmentation.problem is None,
    }
    if kind == "disc":
        if (
            photo_segmentation.disc is None
            or photo_segmentation.disc_diameter is None
            or not mask.any()
        ):
            return scores | {"disc_inside": photo_segmentation.disc is None and not mask.any()}
        x, y = np.rint(photo_segmentation.disc).astype(int)
        is_inside = 0 <= y < mask.shape[0] and 0 <= x < mask.shape[1] and mask[y, x]
        ratio = photo_segmentation.disc_diameter / (2 * np.sqrt(mask.sum() / np.pi))
        return scores | {"disc_inside": is_inside, "disc_diameter_ratio": ratio}
    vessels = photo_segmentation.vessels > 0.5
    scores["centreline_f1"] = compute_centreline_f1(vessels, mask)
    if kind == "vessels":
        scores["dice"] = compute_dice(vessels, mask)
    if kind == "vessels" and segmentation.problem is None:
        disc_arguments = segmentation.disc, segmentation.disc_diameter
        for prefix, working_map, full_size_mask in (
            ("found", segmentation.vessels, vessels),
            ("true", frame.to_working(reference), mask),
        ):
            with suppress(Unmeasurable):  # `compared` counts the measurable pairs
                feature_sets = (
                    vessel_features(working_map, *disc_arguments),
                    vessel_features(full_size_mask),
                )
                feature_values = [
                    features[name] for features in feature_sets for name in DEFAULT_CONCEPTS
                ]
                scores |= {
                    f"{prefix}_{name}": value
                    for name, value in zip(COMPARED_FEATURES, feature_values, strict=True)
                }
    return scores


def summarise_scores(table: pd.DataFrame) -> dict[str, float]:
    summary = {"photographs": len(table), **table.filter(SCORE_COLUMNS).astype(float).mean()}
    for name in COMPARED_FEATURES:
        pairs = table.reindex(columns=[f"found_{name}", f"true_{name}"]).dropna().to_numpy(float)
        if len(pairs) > 2:
            summary["compared"] = len(pairs)
            summary[f"icc_{name}"] = compute_icc(pairs)
            summary[f"ratio_{name}"] = pairs[:, 0].mean() / pairs[:, 1].mean()
    return {name: round(float(value), 4) for name, value in summary.items() if np.isfinite(value)}
