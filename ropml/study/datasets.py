"""Reading a study's training set, its classifier's inputs and its initial weights."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pandas as pd
from PIL import Image

from ropml.classifier.architecture import INCEPTION
from ropml.classifier.inputs import FUSED_MEASURES, InputKind, InputSpec
from ropml.classifier.lazy_array import LazyArray, open_rows
from ropml.classifier.saved import InitialWeights
from ropml.cohort.store import get_image_path
from ropml.images import read_photo
from ropml.runtime.fingerprints import compute_fingerprint
from ropml.segmentation.mirroring import resample_usable_photo
from ropml.study import paths
from ropml.study.tables import read_json


def read_training_set(study_directory: Path = Path()) -> pd.DataFrame:
    """Return the rows of the usable images in the training split."""
    return pd.read_parquet(study_directory / paths.USABLE).query("split == 'train'")


def compute_training_hash(training_set: pd.DataFrame) -> str:
    """Hash the image ids, labels and folds. Model cards store the result."""
    return compute_fingerprint(training_set[["id", "label", "fold"]].to_numpy().tolist())


def read_map(image_id: str, study_directory: Path = Path()) -> np.ndarray:
    """Return an image's 8-bit vessel map, in the working frame."""
    with Image.open(study_directory / _get_map_path(image_id)) as image:
        return np.asarray(image)


def read_inputs(
    spec: InputSpec, image_ids: Iterable[str], study_directory: Path = Path()
) -> np.ndarray:
    """Return the results of `spec.prepare` for usable images, stacked along the first axis."""
    return open_inputs(spec, image_ids, study_directory)[:]


def open_inputs(
    spec: InputSpec, image_ids: Iterable[str], study_directory: Path = Path()
) -> LazyArray:
    """Return the array of `read_inputs`, with each row read when it is indexed."""
    image_ids, study_directory = list(image_ids), study_directory.absolute()
    if not spec.reads_photo:
        return open_rows(
            lambda index: spec.prepare(read_map(image_ids[index], study_directory)), len(image_ids)
        )
    rows = _read_segmentations(image_ids, study_directory).to_dict("records")
    measures = read_fused_measures(image_ids, study_directory)

    def read_input(index: int) -> np.ndarray:
        image_id = image_ids[index]
        photo = read_photo(get_image_path(study_directory / paths.SOURCE, "photos", image_id))
        working_photo, _ = resample_usable_photo(photo, rows[index])
        return spec.prepare(read_map(image_id, study_directory), working_photo, measures[index])

    return open_rows(read_input, len(image_ids))


def read_fused_measures(
    image_ids: Sequence[str], study_directory: Path = Path()
) -> list[dict[str, float]]:
    """Return each image's `FUSED_MEASURES`, by name."""
    features = pd.read_parquet(study_directory / paths.FEATURES).set_index("id").loc[image_ids]
    return features.reindex(columns=list(FUSED_MEASURES)).to_dict("records")


def compute_source_hashes(spec: InputSpec, image_ids: Sequence[str]) -> dict[InputKind, str]:
    """Hash what `open_inputs` reads, without decoding it.

    Returns:
        The hash for `spec.kind`, and for a fused input also those of its two images' kinds.
    """
    hashes: dict[InputKind, str] = {}
    if spec.kind != "colour":
        hashes["vessels"] = compute_fingerprint(*map(_get_map_path, image_ids))
    if spec.reads_photo:
        photo_paths = (get_image_path(paths.SOURCE, "photos", image_id) for image_id in image_ids)
        hashes["colour"] = compute_fingerprint(_read_mirror_flags(image_ids), *photo_paths)
    if spec.reads_measures:
        hashes["fused"] = compute_fingerprint(hashes, read_fused_measures(image_ids))
    return hashes


def get_weights_directory(network: str) -> Path:
    """Return the directory in which the `start` stage stores the initial weights of `network`."""
    return paths.INITIAL_WEIGHTS / ("" if network == INCEPTION else quote(network, safe=""))


def read_initial_weights(network: str) -> tuple[dict[str, np.ndarray], InitialWeights]:
    """Return the arrays for `build_network`, and their provenance."""
    directory = get_weights_directory(network)
    with np.load(directory / "weights.npz") as archive:
        return dict(archive), InitialWeights(**read_json(directory / "start.json"))


def _get_map_path(image_id: str) -> Path:
    return paths.MAPS / f"{image_id}.png"


def _read_segmentations(image_ids: Sequence[str], study_directory: Path) -> pd.DataFrame:
    return pd.read_parquet(study_directory / paths.SEGMENTATION).set_index("id").loc[image_ids]


def _read_mirror_flags(image_ids: Sequence[str]) -> list[bool]:
    table = _read_segmentations(image_ids, Path())
    return table.reindex(columns=["is_mirrored"], fill_value=False)["is_mirrored"].tolist()
