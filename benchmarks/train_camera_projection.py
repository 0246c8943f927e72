"""Fit the axes along which the out-of-distribution check compares photographs.

    python benchmarks/train_camera_projection.py

Linear discriminant analysis finds the background statistics that differ between six sources
(RetCam, Neo, CHASE_DB1, HRF, FIVES and synthetic retinas), but not between one source's eyes or
between a photograph and its perturbed or edited copies. Only development photographs are used.
"""

import json
from collections.abc import Iterator

import cv2
import numpy as np
import pandas as pd
import scipy.linalg
from photo_perturbations import add_noise, blur_photo, rotate_photo
from real_photos import compress_jpeg, get_source_name, list_development_paths, read_small_photo

from ropml.editing import UneditablePhotoError
from ropml.inference.vessel_editing import create_vessel_editor
from ropml.segmentation import find_frame
from ropml.segmentation.camera_descriptor import PROJECTION_PATH, describe_camera
from ropml.synthetic import draw_retina

SYNTHETIC_SEEDS = range(3_000_000, 3_000_060)
COPY_WEIGHT = 2  # of the covariance between a photograph's copies, added to that within a source
SHRINKAGE = 0.03  # towards the diagonal


def shift_colours(photo: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Change exposure, white balance and gamma, as between two clinics' cameras."""
    gains = np.exp(rng.normal(0, 0.2) + rng.normal(0, 0.08, 3))
    levels = 255 * np.linspace(0, 1, 256)[:, None, None] ** np.exp(rng.normal(0, 0.15)) * gains
    return cv2.LUT(photo, levels.clip(0, 255).astype(np.uint8))


def generate_copies(photo: np.ndarray, index: int) -> Iterator[np.ndarray]:
    rng = np.random.default_rng(index)
    yield from (photo, compress_jpeg(photo, 50), shift_colours(photo, rng))
    yield add_noise(photo, 3) if index % 3 == 0 else blur_photo(photo, 1.2)
    yield rotate_photo(photo, rng.uniform(0, 360))
    if index % 3 == 1:
        try:
            yield create_vessel_editor(photo).edit(1.8, 3, 0)
        except UneditablePhotoError:
            return


def generate_photos() -> Iterator[tuple[str, np.ndarray]]:
    for path in list_development_paths():
        yield get_source_name(path), read_small_photo(path)
    for seed in SYNTHETIC_SEEDS:
        yield "synthetic", draw_retina(*np.random.default_rng(seed).uniform(0, 1, 2), seed).photo


def main() -> None:
    keys, rows = [], []
    for index, (source, photo) in enumerate(generate_photos()):
        for copy in generate_copies(photo, index):
            if (frame := find_frame(copy)) and not frame.problem:
                keys.append((source, index))
                rows.append(describe_camera(frame.to_working(copy), frame.retina_mask)[:-1])
    table = pd.DataFrame(rows, pd.MultiIndex.from_tuples(keys, names=["source", "photo"]))
    source_covariance, copy_covariance = (
        (table - table.groupby(key).transform("mean")).cov().to_numpy()
        for key in ("source", "photo")
    )
    within = source_covariance + COPY_WEIGHT * copy_covariance
    within += SHRINKAGE * np.diag(np.diag(within))
    means = table.groupby("source").mean()
    axes = scipy.linalg.eigh(means.cov(), within)[1][:, : -len(means) : -1]
    rows_text = ",\n".join(json.dumps(row) for row in axes.round(4).tolist())
    PROJECTION_PATH.write_text(f'{{"axes": [\n{rows_text}\n]}}\n')
    print((means @ axes).round(1))


if __name__ == "__main__":
    main()
