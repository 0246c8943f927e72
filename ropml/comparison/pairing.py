"""Matching several models' rows by image, and refusing different test sets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import numpy as np
import pandas as pd

from ropml.cohort.duplicates import merge_patients
from ropml.cohort.image_directory import PathIndex
from ropml.comparison.differences import SharedTestSet
from ropml.comparison.model_results import ModelResults, list_scored_classes
from ropml.errors import InputError
from ropml.files import read_csv
from ropml.study import paths

ORIGINALS_PATH = paths.PRIVATE / "originals.csv"


@dataclass(frozen=True, eq=False)
class PairedPredictions:
    """Several models' predictions for the same images, in one row order.

    Attributes:
        images: The columns id, patient and label.
        test_set: The same, as arrays.
        predictions: Each model's table, by name.
        omitted_counts: By model name, the number of its images that another model lacks.
    """

    images: pd.DataFrame
    test_set: SharedTestSet
    predictions: dict[str, pd.DataFrame]
    omitted_counts: dict[str, int]

    def list_models_without_probabilities(self) -> list[str]:
        return [
            name
            for name, table in self.predictions.items()
            if self.test_set.select_probabilities(table) is None
        ]


def pair_predictions(
    models: Mapping[str, ModelResults],
    study_directories: Sequence[Path] = (),
    uses_shared_images: bool = False,
) -> PairedPredictions:
    """Match the models' rows. Patients that any source links count as one.

    Args:
        models: Each model's results, by name.
        study_directories: Studies whose original file names identify their images' ids.
        uses_shared_images: Whether to omit images that some model lacks, instead of raising.

    Raises:
        InputError: The models' images, classes or labels differ, or none has labels or patients.
    """
    tables = _index_by_id(models, study_directories)
    shared_ids = reduce(pd.Index.intersection, (table.index for table in tables.values()))
    omitted = {name: table.index.difference(shared_ids) for name, table in tables.items()}
    if shared_ids.empty or (not uses_shared_images and any(map(len, omitted.values()))):
        raise _make_test_set_error(models, omitted, len(shared_ids))
    tables = {name: table.loc[shared_ids.sort_values()] for name, table in tables.items()}
    # A study's columns come first, so that pages show its pseudonyms.
    names = sorted(models, key=lambda name: not models[name].settings)
    classes, ordered = _select_classes([models[name] for name in names])
    labels = _select_labels({models[name].source: tables[name] for name in names})
    patients = _merge_patients([tables[name] for name in names])
    test_set = SharedTestSet(
        labels.map(classes.index).to_numpy(int), pd.factorize(patients)[0], classes, ordered
    )
    return PairedPredictions(
        pd.DataFrame({"id": labels.index, "patient": patients, "label": labels.to_numpy()}),
        test_set,
        {name: table.reset_index(drop=True) for name, table in tables.items()},
        {name: len(ids) for name, ids in omitted.items()},
    )


def _index_by_id(
    models: Mapping[str, ModelResults], study_directories: Sequence[Path]
) -> dict[str, pd.DataFrame]:
    """Replace file names with a study's image ids, or else with the first table's spelling."""
    ids_by_name: dict[str, str] = {}
    for directory in study_directories:
        if (directory / ORIGINALS_PATH).exists():
            originals = read_csv(directory / ORIGINALS_PATH).query("id != ''")
            ids_by_name |= dict(zip(originals["image"], originals["id"], strict=True))
    study_ids = {
        id for model in models.values() if model.settings for id in model.predictions.index
    }
    tables = {}
    for name, model in models.items():
        path_index, ids = PathIndex(ids_by_name), []
        for image_name in model.predictions.index:
            matches = [] if image_name in study_ids else path_index.find(image_name)
            if len({ids_by_name[match] for match in matches}) > 1:
                raise InputError(
                    f"{model.source}: the image {image_name!r} fits both {matches[0]} and "
                    f"{matches[1]}. Write its whole path."
                )
            ids.append(ids_by_name[matches[0]] if matches else image_name)
        tables[name] = _drop_duplicate_images(model, ids)
        ids_by_name |= {
            image_name.replace("\\", "/"): id
            for image_name, id in zip(model.predictions.index, ids, strict=True)
        }
    return tables


def _drop_duplicate_images(model: ModelResults, ids: list[str]) -> pd.DataFrame:
    """A study counts identical files once. Their rows must agree on everything but the patient."""
    table = model.predictions.set_axis(ids)
    is_repeated = table.index.duplicated()
    values = table.drop(columns="patient", errors="ignore").reset_index(names="image id")
    if (is_conflict := is_repeated & ~values.duplicated().to_numpy()).any():
        names = model.predictions.index[table.index == table.index[is_conflict][0]]
        raise InputError(
            f"{model.source}: {names[0]!r} and {names[-1]!r} are one photograph, but their rows "
            "differ. Keep one of them."
        )
    return table[~is_repeated]


def _make_test_set_error(
    models: Mapping[str, ModelResults], omitted: Mapping[str, pd.Index], shared_count: int
) -> InputError:
    details = [
        f"{models[name].source} has {len(ids)} more, such as {ids[0]!r}"
        for name, ids in omitted.items()
        if len(ids)
    ]
    hint = (
        "Evaluate every model on the same photographs, or pass --shared-images to compare them on "
        "the shared ones only."
        if shared_count
        else "A table of scores names each image by its id, or by its file name if the study that "
        "imported it is given."
    )
    return InputError(
        f"The test sets differ, so they cannot be paired. {shared_count} images are shared; "
        f"{'; '.join(details)}. {hint}"
    )


def _select_classes(models: Sequence[ModelResults]) -> tuple[list[str], bool]:
    labelled = [model for model in models if model.classes]
    if not labelled:
        raise InputError("No table has the images' grades. Name their column with --label-column.")
    reference = max(labelled, key=lambda model: len(model.classes))
    for model in models:
        # A table of scores omits a class that has neither a label nor a score in it.
        classes = model.classes or list_scored_classes(model.predictions)
        expected = [name for name in reference.classes if name in classes or model.settings]
        is_reordered = model.ordered and reference.ordered and classes != expected
        if set(classes) != set(expected) or is_reordered:
            raise InputError(
                f"The classes differ: {reference.source} has {', '.join(reference.classes)}, and "
                f"{model.source} has {', '.join(classes)}. For a table of scores, map its grades "
                'with --grade GRADE=CLASS, or ignore them with --label-column "".'
            )
    return reference.classes, reference.ordered


def _select_labels(tables: Mapping[str, pd.DataFrame]) -> pd.Series:
    (first_source, labels), *others = (
        (source, table["label"].astype(str)) for source, table in tables.items() if "label" in table
    )
    for source, other_labels in others:
        if len(ids := labels.index[labels != other_labels]):
            raise InputError(
                f"The test sets' grades differ on {len(ids)} of {len(labels)} images, so they "
                f"cannot be paired: {ids[0]!r} is {labels[ids[0]]} in {first_source} and "
                f"{other_labels[ids[0]]} in {source}. Use one set of grades; "
                '--label-column "" ignores those in tables of scores.'
            )
    return labels


def _merge_patients(tables: Sequence[pd.DataFrame]) -> np.ndarray:
    """Return each image's patient. Pseudonyms differ between studies, so only grouping counts."""
    columns = [table["patient"] for table in tables if "patient" in table]
    if not columns:
        raise InputError(
            "No table has patient ids, without which p-values would be too small. Name their "
            "column with --patient-column, find them in the names with --patient-pattern, or pass "
            "--each-image-is-a-patient."
        )
    keys = [[f"{index:04}:{patient}" for patient in column] for index, column in enumerate(columns)]
    roots = merge_patients(map(list, zip(*keys, strict=True)))
    return np.array([roots[key].partition(":")[2] for key in keys[0]])
