"""Compute each vessel map's features and major-vessel measures, in the working frame."""

from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from ropml.cohort.store import get_image_path
from ropml.images import read_photo
from ropml.inference.measurement import measure_features
from ropml.inference.vessel_maps import VesselMap
from ropml.measures import STUDY_CATALOGUE
from ropml.parallel import choose_process_count
from ropml.runtime.fingerprints import compute_fingerprint
from ropml.runtime.source_dependencies import find_source_dependencies
from ropml.runtime.workers import open_workers
from ropml.study import paths
from ropml.study.cache import get_cache_directory
from ropml.study.datasets import read_map
from ropml.study.tables import read_json, write_json

MAPS_PER_PROCESS = 30  # starting a process costs about as much as measuring this many


def run() -> None:
    records = pd.read_parquet(paths.SEGMENTATION).query("problem == ''").to_dict("records")
    cache_directory = get_cache_directory("measure", *find_source_dependencies(__name__))
    photo_paths, cache_paths = {}, {}
    for record in records:
        image_id = record["id"]
        photo_paths[image_id] = get_image_path(paths.SOURCE, "photos", image_id)
        key = compute_fingerprint(paths.MAPS / f"{image_id}.png", photo_paths[image_id], record)
        cache_paths[image_id] = cache_directory / f"{key}.json"
    pending_records = [record for record in records if not cache_paths[record["id"]].exists()]
    with open_workers() as workers:
        jobs = (
            (
                VesselMap.from_row(read_map(record["id"]), record),
                read_photo(photo_paths[record["id"]]),
            )
            for record in pending_records
        )
        measured_rows = workers.starmap(
            _measure_photo,
            jobs,
            n_jobs=choose_process_count(len(pending_records), MAPS_PER_PROCESS),
        )
        results = tqdm(measured_rows, total=len(pending_records), unit="map")
        for record, row in zip(pending_records, results, strict=True):
            write_json(cache_paths[record["id"]], row)
    rows = ({"id": image_id, **read_json(path)} for image_id, path in cache_paths.items())
    table = pd.DataFrame(rows, columns=["id", "problem", *STUDY_CATALOGUE])
    table.astype(dict.fromkeys(STUDY_CATALOGUE, float)).to_parquet(paths.FEATURES, index=False)


def _measure_photo(vessel_map: VesselMap, photo: np.ndarray) -> dict[str, Any]:
    return measure_features(vessel_map.attach_photo(photo, vessel_map.find_frame(photo))).to_row()
