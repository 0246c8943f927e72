"""Fit the out-of-distribution check on the training set, and tabulate every photograph's checks."""

from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from ropml.cohort.store import get_image_path
from ropml.images import read_photo
from ropml.inference.distribution import DistributionCheck, exceeds_limit
from ropml.inference.vessel_maps import QUALITY_COLUMNS
from ropml.parallel import MAX_THREADS
from ropml.runtime.fingerprints import compute_fingerprint
from ropml.runtime.source_dependencies import find_source_dependencies
from ropml.runtime.workers import open_workers
from ropml.segmentation.camera_descriptor import describe_camera
from ropml.segmentation.mirroring import resample_usable_photo
from ropml.study import paths
from ropml.study.cache import get_cache_directory
from ropml.study.protocol import list_model_splits, select_evaluated_rows
from ropml.study.tables import read_json, write_json, write_tables


def run() -> None:
    segmentation = pd.read_parquet(paths.SEGMENTATION).set_index("id")
    usable = pd.read_parquet(paths.USABLE, columns=["id", "patient", "split", "fold"])
    rows = segmentation.loc[usable["id"]].to_dict("index")
    descriptors = _describe_photos(rows)
    diameters = segmentation.loc[usable["id"], "disc_diameter"].to_numpy()
    # A training photograph is its own neighbour, so only the others' distances are reported.
    distances = np.full(len(usable), np.nan)
    for split in list_model_splits(usable):
        mask, patients = split.is_evaluated, split.training_set["patient"].tolist()
        check = DistributionCheck.fit(descriptors[~mask], diameters[~mask], patients)
        distances[mask] = list(map(check.compute_distance, descriptors[mask], diameters[mask]))
        if split.outer_fold is None:
            check.save(paths.DISTRIBUTION)
    held_out = select_evaluated_rows(usable.assign(distribution_distance=distances))
    held_out = held_out[["id", "distribution_distance"]].copy()
    held_out["out_of_distribution"] = (
        held_out["distribution_distance"].map(exceeds_limit).astype("boolean")
    )
    problems = pd.read_parquet(paths.FEATURES, columns=["id", "problem"]).set_index("id")["problem"]
    segmentation.update(problems)
    table = (
        pd.read_parquet(paths.COHORT, columns=["id", "label", "split"])
        .join(segmentation[["problem", *QUALITY_COLUMNS]], on="id")
        .merge(held_out, how="left", on="id")
    )
    write_tables(paths.SCREENING, screening=table)


def _describe_photos(rows_by_id: dict[Any, dict[Any, Any]]) -> np.ndarray:
    cache_directory = get_cache_directory("screen", *find_source_dependencies(__name__))
    rows = {
        get_image_path(paths.SOURCE, "photos", image_id): row
        for image_id, row in rows_by_id.items()
    }
    cache_paths = {
        path: cache_directory / f"{compute_fingerprint(path, row)}.json"
        for path, row in rows.items()
    }
    pending_paths = [path for path in rows if not cache_paths[path].exists()]
    with open_workers() as workers:
        jobs = ((read_photo(path), rows[path]) for path in pending_paths)
        descriptors = workers.starmap(_describe_photo, jobs, n_jobs=MAX_THREADS, prefer="threads")
        results = tqdm(descriptors, total=len(pending_paths), unit="photograph")
        for path, descriptor in zip(pending_paths, results, strict=True):
            write_json(cache_paths[path], descriptor.tolist())
    return np.array([read_json(cache_paths[path]) for path in rows])


def _describe_photo(photo: np.ndarray, row: dict[Any, Any]) -> np.ndarray:
    return describe_camera(*resample_usable_photo(photo, row))
