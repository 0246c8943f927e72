"""Which photographs does the out-of-distribution check flag?

    python benchmarks/distribution.py [--out photos.csv]

A check is fitted on each source's gradable development photographs, one patient each, and applied
to the gradable held-out photographs of every source. Each cell is flagged/total.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from photo_perturbations import blur_photo, rotate_photo
from real_photos import (
    compress_jpeg,
    get_source_name,
    list_development_paths,
    list_held_out_paths,
    read_small_photo,
)

from ropml.inference.distribution import DistributionCheck
from ropml.inference.vessel_editing import create_vessel_editor
from ropml.inference.vessel_maps import VesselMap
from ropml.segmentation import WORKING_SIZE, load_segmenter
from ropml.segmentation.camera_descriptor import describe_camera
from ropml.synthetic import draw_retina

TRAINED_SOURCES = ("RetCam", "Neo", "hrf", "synthetic")
SYNTHETIC_COUNT = 30
COPY_COUNT = 15  # held-out photographs of each trained source that get copies
LENS_ZOOM = 130 / 80  # a RetCam's widest lens over its next one
SMALL_COHORT_SIZE, SMALL_COHORT_COUNT = 10, 50
NARROW_LENS = "narrower lens"


def generate_photos(paths: list[Path], first_seed: int) -> Iterator[tuple[str, np.ndarray]]:
    for path in paths:
        yield get_source_name(path), read_small_photo(path)
    for seed in range(first_seed, first_seed + SYNTHETIC_COUNT):
        yield "synthetic", draw_retina(*np.random.default_rng(seed).uniform(0, 1, 2), seed).photo


def simulate_narrow_lens(vessel_map: VesselMap) -> np.ndarray:
    """Magnify the retina towards the disc, and keep the field's shape and colours."""
    centre = np.full(2, WORKING_SIZE / 2)
    offset = np.subtract(vessel_map.disc, centre)
    target = centre + offset * min(1, 80 / np.hypot(*offset))
    matrix = np.c_[LENS_ZOOM * np.eye(2), centre - LENS_ZOOM * target]
    zoomed = cv2.warpAffine(vessel_map.photo, matrix, (WORKING_SIZE,) * 2, flags=cv2.INTER_CUBIC)
    return zoomed * vessel_map.retina_mask[..., None]


def generate_copies(
    photo: np.ndarray, vessel_map: VesselMap, rng: np.random.Generator
) -> Iterator[tuple[str, np.ndarray]]:
    yield "JPEG 50", compress_jpeg(photo, 50)
    yield "blur 1 px", blur_photo(photo, 1)
    yield "mirrored and rotated", rotate_photo(cv2.flip(photo, 1), rng.uniform(0, 360))
    yield "width x 1.8, curvature x 3", create_vessel_editor(photo).edit(1.8, 3, 0)
    if vessel_map.disc:
        yield NARROW_LENS, simulate_narrow_lens(vessel_map)


def segment_photo(photo: np.ndarray) -> VesselMap:
    return VesselMap.from_segmentation(load_segmenter().segment_in_working_frame(photo))


def build_row(source: str, condition: str, vessel_map: VesselMap) -> dict:
    row = {"source": source, "condition": condition, "problem": vessel_map.problem}
    if not vessel_map.problem:
        row["descriptor"] = describe_camera(vessel_map.photo, vessel_map.retina_mask)
    return row | {"disc_diameter": vessel_map.disc_diameter or np.nan}


def describe_held_out() -> Iterator[dict]:
    rng, counts = np.random.default_rng(0), dict.fromkeys(TRAINED_SOURCES, 0)
    for source, photo in generate_photos(list_held_out_paths(), 5_000_000):
        yield build_row(source, "unchanged", vessel_map := segment_photo(photo))
        if not vessel_map.problem and counts.get(source, COPY_COUNT) < COPY_COUNT:
            counts[source] += 1
            for condition, copy in generate_copies(photo, vessel_map, rng):
                yield build_row(source, condition, segment_photo(copy))


def compute_distances(training_set: pd.DataFrame, test_set: pd.DataFrame) -> pd.Series:
    check = DistributionCheck.fit(
        np.stack(training_set.descriptor), training_set.disc_diameter.to_numpy(), training_set.index
    )
    distances = map(check.compute_distance, test_set.descriptor, test_set.disc_diameter)
    return pd.Series(distances, test_set.index)


def format_count(distances: pd.Series) -> str:
    return f"{(distances > 1).sum()}/{len(distances)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="a CSV file for each photograph's distances")
    arguments = parser.parse_args()
    development = pd.DataFrame(
        build_row(source, "unchanged", segment_photo(photo))
        for source, photo in generate_photos(list_development_paths(), 4_000_000)
        if source in TRAINED_SOURCES
    ).query("problem == ''")
    table = pd.DataFrame(describe_held_out())
    print(table.query("problem != ''").value_counts(["source", "condition", "problem"]), end="\n\n")
    table = table.query("problem == ''").copy()
    unchanged = table.query("condition == 'unchanged'")
    for source, training_set in development.groupby("source"):
        table[source] = compute_distances(training_set, table)
        distances = pd.concat(
            compute_distances(training_set.sample(SMALL_COHORT_SIZE, random_state=seed), unchanged)
            for seed in range(SMALL_COHORT_COUNT)
        )
        fractions = (distances > 1).groupby(unchanged.source[distances.index].to_numpy()).mean()
        print(
            f"{source}: {len(training_set)} training photographs. With {SMALL_COHORT_SIZE}, the "
            f"fraction flagged is {fractions.round(3).to_dict()}"
        )
    print(table.groupby(["source", "condition"])[list(TRAINED_SOURCES)].agg(format_count))
    print(table.query("source == 'irop-examples'")[list(TRAINED_SOURCES)])
    if arguments.out:
        table.drop(columns="descriptor").to_csv(arguments.out, index=False)


if __name__ == "__main__":
    main()
