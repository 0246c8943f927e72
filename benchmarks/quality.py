"""Which photographs does the quality check refuse, and how far do the others' features move?

    python benchmarks/quality.py [--development] [--only TEXT] [--out photos.csv]

The infants' photographs are HVDROPDB's optic disc set, or with --development its vessel set. Each
degradation has a random angle. Changes are RMS, over the copies that are accepted, in standard
deviations between one camera's eyes.
"""

import argparse
import re
import time
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from photo_degradations import PhotoDegrader, rotate_photo
from photo_perturbations import add_noise, blur_photo
from real_photos import (
    DATA_DIRECTORY,
    compress_jpeg,
    list_development_paths,
    list_held_out_paths,
    read_small_photo,
)

from ropml.deidentification import deidentify_photo
from ropml.inference.measurement import measure_features
from ropml.inference.vessel_editing import create_vessel_editor
from ropml.inference.vessel_maps import VesselMap
from ropml.segmentation import load_segmenter
from ropml.segmentation.quality import assess_quality
from ropml.synthetic import draw_retina

FEATURES = ["major_width", "major_tortuosity", "apd_mean", "curvature_mean"]
DEGRADED_COUNT = 6  # photographs per camera that are degraded and edited
SYNTHETIC_COUNT = 20
NOISE_STD = 1.5  # grey levels


def generate_benign_copies(
    photo: np.ndarray, rng: np.random.Generator
) -> Iterator[tuple[str, np.ndarray]]:
    yield "JPEG quality 50", compress_jpeg(photo, 50)
    yield "Gaussian blur 1 px", cv2.GaussianBlur(photo, (0, 0), 1)
    yield "mirrored", cv2.flip(photo, 1)
    # De-identification rounds the corners that rotation makes, so it is part of this condition.
    yield "rotated", deidentify_photo(rotate_photo(photo, rng.uniform(0, 360))).pixels


def generate_degraded_copies(
    photo: np.ndarray, rng: np.random.Generator
) -> Iterator[tuple[str, np.ndarray]]:
    degrader = PhotoDegrader(photo)
    for length in (5, 7, 9, 13):
        yield f"motion {length} px", degrader.add_motion_blur(length, rng.uniform(0, 360))
        noisy = degrader.add_motion_blur(length, rng.uniform(0, 360), NOISE_STD)
        yield f"motion {length} px, noise", noisy
    for length in (25,):
        curved = degrader.add_motion_blur(length, rng.uniform(0, 360), NOISE_STD, is_curved=True)
        yield f"motion {length} px, noise, curved", curved
    for sigma in (2, 4):
        yield f"defocus {sigma} px", blur_photo(photo, sigma)
    for sigma in (4, 8, 16):
        yield f"noise {sigma} levels", add_noise(photo, sigma)
    for name, degrade_photo, strengths in (
        ("shadow", degrader.add_shadow, [(60, 40), (80, 40), (92, 40)]),
        ("glare", degrader.add_glare, [(40, 25), (70, 25), (100, 25)]),
    ):
        for opacity, area in strengths:
            degraded = degrade_photo(opacity / 100, area / 100, rng.uniform(0, 360))
            yield f"{name} {opacity}% over {area}%", degraded


def generate_edited_copies(photo: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    editor = create_vessel_editor(photo)
    for factors in ((1.5, 2.5), (2, 4)):
        yield "width x {}, curvature x {}".format(*factors), editor.edit(*factors, 0)


def assess_photo(source: str, condition: str, photo: np.ndarray, baseline: dict | None = None):
    """Return a row with the problem, the features and their relative changes from `baseline`."""
    start_time = time.process_time()
    segmentation = load_segmenter().segment_in_working_frame(photo)
    row = {"source": source, "condition": condition, "has_disc": segmentation.disc is not None}
    row["segment_seconds"] = time.process_time() - start_time
    if condition == "unchanged" and not segmentation.problem:
        start_time = time.process_time()
        assess_quality(segmentation.photo, segmentation.frame, segmentation.vessels)
        row["check_seconds"] = time.process_time() - start_time
    measurement = measure_features(VesselMap.from_segmentation(segmentation))
    row |= {"problem": measurement.problem, "score": segmentation.quality_score}
    row["score_change"] = row["score"] - baseline["score"] if baseline else np.nan
    for name in FEATURES:
        row[name] = measurement.features.get(name, np.nan)
        row[f"{name}_change"] = row[name] / baseline[name] - 1 if baseline else np.nan
    return row


def assess_camera(camera: str, paths: list[Path], only: str) -> Iterator[dict]:
    rng = np.random.default_rng(0)
    degraded_count = 0
    for path in paths:
        photo = read_small_photo(path)
        baseline = assess_photo(camera, "unchanged", photo)
        yield baseline | {"path": path}
        if baseline["problem"]:
            continue
        copies = list(generate_benign_copies(photo, rng))
        if baseline["has_disc"] and degraded_count < DEGRADED_COUNT:
            degraded_count += 1
            copies += [*generate_degraded_copies(photo, rng), *generate_edited_copies(photo)]
        for condition, copy in copies:
            if re.search(only, condition):
                yield assess_photo(camera, condition, copy, baseline) | {"path": path}


def summarize_rows(rows: pd.DataFrame) -> pd.Series:
    problems = rows.problem[rows.problem != ""]
    changes = {name: np.sqrt((rows[f"{name}_change"] ** 2).mean()) for name in FEATURES}
    changes |= {"median score": rows.score.median(), "largest rise": rows.score_change.max()}
    reasons = ", ".join(f"{name} {count}" for name, count in problems.value_counts().items())
    return pd.Series({"refused": f"{len(problems)}/{len(rows)}", **changes, "reasons": reasons})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--development", action="store_true")
    parser.add_argument("--out", type=Path, help="a CSV file for the row of each photograph")
    parser.add_argument("--only", default="", help="a regular expression that selects conditions")
    arguments = parser.parse_args()
    paths = list_development_paths() if arguments.development else list_held_out_paths()
    rows = []
    for camera in ("RetCam", "Neo"):
        camera_paths = [path for path in paths if camera.lower() in path.parent.name.lower()]
        rows += assess_camera(camera, camera_paths, arguments.only)
    for path in paths:
        source = path.relative_to(DATA_DIRECTORY).parts[0]
        if source != "hvdropdb" and not arguments.only:
            rows.append(assess_photo(source, "unchanged", read_small_photo(path)) | {"path": path})
    first_seed = 1_000_000 if arguments.development else 2_000_000
    for seed in range(first_seed, first_seed + (0 if arguments.only else SYNTHETIC_COUNT)):
        rows.append(assess_photo("synthetic at 1.0", "unchanged", draw_retina(1, 1, seed).photo))
    table = pd.DataFrame(rows)
    if arguments.out:
        table.to_csv(arguments.out, index=False)

    is_unchanged = table.condition == "unchanged"
    features = table[is_unchanged].groupby("source")[FEATURES]
    deviations = features.std() / features.mean()
    for name in FEATURES:
        table[f"{name}_change"] /= table.source.map(deviations[name])
    for subset, key in ((table[is_unchanged], "source"), (table[~is_unchanged], "condition")):
        summary = subset.groupby(key, sort=False).apply(summarize_rows)
        print(summary.to_string(float_format="{:.2f}".format, na_rep=""), end="\n\n")
    print("SD between eyes, %:", (100 * deviations).round(1), sep="\n")
    time_fraction = (table.check_seconds / table.segment_seconds).median()
    print(f"The check takes {time_fraction:.0%} of segmentation's CPU time.")


if __name__ == "__main__":
    main()
