"""Compute each photograph's vessel map in the working frame, by the U-Net or from a user's mask."""

import shutil
from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import chain
from pathlib import Path

import pandas as pd
from pydantic import Field
from tqdm import tqdm

from ropml.batching import split_into_batches
from ropml.cohort import ImportedCohort, read_imported
from ropml.errors import InputError
from ropml.files import compute_checksum
from ropml.images import write_png
from ropml.inference.user_masks import read_photo_and_mask
from ropml.inference.vessel_mapper import PhotoAndMask, VesselMapper
from ropml.inference.vessel_maps import (
    DISC_COLUMNS,
    SEGMENTER_FILE_NAME,
    VesselMap,
)
from ropml.inference.view_policy import ViewPolicy, detect_rectangular_field
from ropml.inference.worker_segmenter import WorkerSegmenter
from ropml.parallel import MAX_THREADS
from ropml.runtime.processor import query_gpu
from ropml.runtime.source_dependencies import find_source_dependencies
from ropml.runtime.workers import Workers, open_workers
from ropml.segmentation.bundled_weights import (
    UNVERSIONED_NAME,
    WEIGHTS_BY_NAME,
    find_bundled_weights,
)
from ropml.settings import Settings
from ropml.study import paths
from ropml.study.cache import get_cache_directory
from ropml.study.paths import resolve_setting_path
from ropml.study.settings import read_section
from ropml.study.tables import read_json, write_json

GPU_BATCH_SIZE = 8
MAX_PENDING_MAPS = 1024  # of 0.4 MB each; joblib buffers results until they are written


class SegmentSettings(Settings):
    weights: str = Field(
        UNVERSIONED_NAME,
        description="`bundled-v2`, `bundled-v1` (also `bundled`), or a retrained U-Net's file.",
    )
    require_posterior_pole: bool = Field(
        False, description="Exclude peripheral views, on which plus disease cannot be graded."
    )
    mirror_equivariant: bool = Field(
        False, description="Give a mirrored photograph the mirrored map, and equal measures."
    )


def run() -> None:
    imported = read_imported(paths.SOURCE)
    settings = read_section("segment", SegmentSettings)
    policy = ViewPolicy(
        detect_rectangular_field(imported),
        settings.require_posterior_pole,
        settings.mirror_equivariant,
    )
    segmenter_path = _store_segmenter(settings.weights, policy, has_user_masks=bool(imported.masks))
    cache_directory = get_cache_directory(
        "segment",
        paths.SEGMENTER,
        imported.deidentification_version,
        *find_source_dependencies(__name__),
    )
    cache_paths = {
        image_id: cache_directory / f"{image_id}{imported.masks.get(image_id, '')}.json"
        for image_id in imported.grades["id"]
    }
    pending_ids = [image_id for image_id, path in cache_paths.items() if not path.exists()]
    mapper = VesselMapper(WorkerSegmenter(segmenter_path) if segmenter_path else None, policy)
    with open_workers() as workers:
        vessel_maps = _iterate_vessel_maps(workers, mapper, imported, pending_ids)
        results = tqdm(vessel_maps, total=len(pending_ids), unit="photograph")
        for image_id, vessel_map in zip(pending_ids, results, strict=True):
            write_png(cache_paths[image_id].with_suffix(".png"), vessel_map.pixels)
            write_json(cache_paths[image_id], vessel_map.to_row())
    paths.MAPS.mkdir(parents=True, exist_ok=True)
    for image_id, path in cache_paths.items():
        shutil.copyfile(path.with_suffix(".png"), paths.MAPS / f"{image_id}.png")
    table = pd.DataFrame(
        {"id": image_id, **read_json(path)} for image_id, path in cache_paths.items()
    )
    table.astype(dict.fromkeys(DISC_COLUMNS, float)).to_parquet(paths.SEGMENTATION, index=False)


def _iterate_vessel_maps(
    workers: Workers, mapper: VesselMapper, imported: ImportedCohort, image_ids: list[str]
) -> Iterator[VesselMap]:
    mapper_handle = workers.broadcast(mapper)
    batch_size = GPU_BATCH_SIZE if query_gpu().free_bytes else 1
    # Other threads preprocess photographs while the network runs on one batch.
    thread_count = MAX_THREADS if batch_size > 1 else 2
    for chunk in split_into_batches(image_ids, MAX_PENDING_MAPS):
        jobs = (
            (mapper_handle, [read_photo_and_mask(imported, image_id) for image_id in batch])
            for batch in split_into_batches(chunk, batch_size)
        )
        yield from chain.from_iterable(
            workers.starmap(_compute_vessel_maps, jobs, n_jobs=thread_count, prefer="threads")
        )


def _compute_vessel_maps(mapper: VesselMapper, pairs: list[PhotoAndMask]) -> list[VesselMap]:
    # The photographs are not stored, so a remote worker need not send them back. A frame's
    # copy omits its cached mask.
    return [
        replace(result, photo=None, retina_mask=None, frame=result.frame and replace(result.frame))
        for result in mapper.map_photos(pairs)
    ]


def _store_segmenter(source: str, policy: ViewPolicy, has_user_masks: bool) -> Path | None:
    """Copy the U-Net into the study, from which `ropml predict` and the logged model load it.

    Returns:
        The copy's path, or None with `has_user_masks`.
    """
    weights_path = find_bundled_weights(source) or resolve_setting_path(source)
    if not weights_path.is_file():
        raise InputError(
            f"params.yaml: segment.weights must be {', '.join(WEIGHTS_BY_NAME)} or a .keras file, "
            f"received {source!r}: no such file."
        )
    sha256 = None if has_user_masks else compute_checksum(weights_path)
    write_json(
        paths.SEGMENTER / "segmenter.json", {"format": 1, "sha256": sha256, "views": asdict(policy)}
    )
    if has_user_masks:
        return None
    return Path(shutil.copyfile(weights_path, paths.SEGMENTER / SEGMENTER_FILE_NAME))
