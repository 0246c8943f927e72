"""Storing the photographs that are dropped into the app, and explaining why one is refused."""

from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
from filelock import FileLock

from ropml.api.prediction_table import TABLE_NAME
from ropml.cohort.store import get_image_path
from ropml.deidentification import TEXT_NOT_REMOVED
from ropml.files import read_csv, write_csv
from ropml.images import write_png
from ropml.inference.distribution import OUT_OF_DISTRIBUTION
from ropml.segmentation import field_detection, quality
from ropml.segmentation.posterior_pole import NO_POSTERIOR_POLE

if TYPE_CHECKING:
    from ropml.api.grading import GradedPhoto, PhotoGrader

PROBLEM_DESCRIPTIONS = {
    quality.NO_RETINA: "The image does not show a retina.",
    quality.DARK: "Most of the retina is underexposed.",
    quality.SHADOW: "A shadow covers much of the retina.",
    quality.GLARE: "Much of the retina is overexposed.",
    quality.MOTION_BLUR: "The eye or the camera moved, which makes vessels look wider.",
    quality.BLURRED: "The vessels are out of focus.",
    quality.FEW_VESSELS: "Too few vessels are visible to measure.",
    quality.NOISY: "Noise hides the vessels.",
    field_detection.MULTIPLE_FIELDS: "It is a montage. Add each photograph as a separate file.",
    field_detection.SMALL_FIELD: "The retina fills too little of the image. Use the original.",
    field_detection.CROPPED_FIELD: "Too little of the rim shows to give the scale. Use the "
    "uncropped original, or --rectangular-field for a camera without a rim.",
    field_detection.IRREGULAR_FIELD: "The lit region is not a camera's field of view.",
    NO_POSTERIOR_POLE: "Plus disease is graded around the optic disc, which this view misses.",
    TEXT_NOT_REMOVED: "Text covers the retina. Export it again without burned-in text.",
    OUT_OF_DISTRIBUTION: "It is unlike the training set, as with another camera, lens or age "
    "group, so its grade could be meaningless.",
}


def describe_problem(problem: str) -> str:
    """Return `problem` as a sentence, followed by its meaning if that is known."""
    return f"{problem[:1].upper()}{problem[1:]}. {PROBLEM_DESCRIPTIONS.get(problem, '')}".strip()


def store_graded_photo(directory: Path, graded: "GradedPhoto", grader: "PhotoGrader") -> None:
    """Add a gradable photograph's de-identified copy, vessel map and row to `directory`."""
    result, image_id = graded.result, graded.row["id"]
    vessel_map = result.compute_photo_vessel_map() if result else None
    assert result and vessel_map is not None
    map_name = f"vessels/{image_id}.png"
    write_png(get_image_path(directory, "photos", image_id), result.photo)
    write_png(directory / map_name, vessel_map)
    table, path = (
        grader.build_table([graded.row | {"vessel_map": map_name}]),
        directory / TABLE_NAME,
    )
    with FileLock(directory / "table.lock"):
        write_csv(pd.concat([read_csv(path), table]) if path.exists() else table, path)
