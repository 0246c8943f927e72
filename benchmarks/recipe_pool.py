"""The pool of edited photographs from which benchmarks/recipes.py resamples its cohorts.

    python benchmarks/recipe_pool.py DIRECTORY

`ropml synthesize`'s code edits each HVDROPDB photograph to every class, once per seed. Each result
is segmented and measured once.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from real_photos import DATA_DIRECTORY, get_source_name, read_small_photo

from ropml.images import read_photo, write_png
from ropml.inference.measurement import measure_features
from ropml.inference.synthesis import synthesize_cohort
from ropml.inference.vessel_maps import VesselMap
from ropml.runtime.process import import_keras
from ropml.segmentation import load_segmenter

CAMERAS, EDIT_SEEDS = ("RetCam", "Neo"), (0, 1)


def write_sources(directory):
    for index, path in enumerate(sorted(DATA_DIRECTORY.glob("hvdropdb/*/*_images/*"))):
        write_png(directory / get_source_name(path) / f"{index}.png", read_small_photo(path))


def measure_photo(path, image_id, directory):
    """Store the photograph and its map in the working frame, and return its features."""
    segmentation = load_segmenter().segment_in_working_frame(read_photo(path), False)
    vessel_map = VesselMap.from_segmentation(segmentation)
    write_png(directory / "maps" / f"{image_id}.png", vessel_map.pixels)
    write_png(directory / "photos" / f"{image_id}.png", vessel_map.photo)
    return measure_features(vessel_map).to_row()


def build_pool(directory):
    write_sources(directory / "sources")
    rows = []
    for camera in CAMERAS:
        for seed in EDIT_SEEDS:
            edited = directory / "edited" / f"{camera}-{seed}"
            edited.mkdir(parents=True)
            grades, _ = synthesize_cohort(directory / "sources" / camera, edited, "both", seed)
            for row in grades.to_dict("records"):
                image_id = f"{row['source_id']}-{row['label']}-{seed}"
                features = measure_photo(edited / "photos" / row["image"], image_id, directory)
                rows.append({"id": image_id, "camera": camera, **row, **features})
    pd.DataFrame(rows).query("problem == ''").to_parquet(directory / "pool.parquet", index=False)


def read_pool(directory, part):
    """Return the `selection` part, with a third of each camera's eyes, or the `final` part."""
    pool, rng = pd.read_parquet(directory / "pool.parquet"), np.random.default_rng(0)
    selection_eyes = [
        eye
        for _, eyes in pool.groupby("camera")["patient"]
        for eye in rng.permutation(sorted(set(eyes)))[::3]
    ]
    is_selected = pool["patient"].isin(selection_eyes) == (part == "selection")
    return pool[is_selected].reset_index(drop=True)


if __name__ == "__main__":
    import_keras()
    build_pool(Path(sys.argv[1]))
