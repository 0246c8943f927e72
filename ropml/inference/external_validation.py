"""External validation: evaluating a finished study on an independent cohort."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from tqdm import tqdm

from ropml.classifier.inputs import InputSpec
from ropml.classifier.saved import ModelCard
from ropml.cohort import CohortSource, ImportedCohort, import_cohort
from ropml.cohort.near_duplicates import SignatureStore, find_near_duplicates
from ropml.cohort.store import get_image_path
from ropml.errors import InputError
from ropml.files import read_csv
from ropml.inference.distribution import exceeds_limit
from ropml.inference.measurement import measure_features
from ropml.inference.network_inputs import prepare_input
from ropml.inference.predictor import Predictor
from ropml.inference.reference import ReferenceModels
from ropml.inference.user_masks import read_photo_and_mask
from ropml.inference.vessel_maps import QUALITY_COLUMNS
from ropml.measures import CATALOGUE
from ropml.study import paths
from ropml.study.datasets import compute_training_hash, read_training_set
from ropml.study.evaluation import evaluate_classifier
from ropml.study.subgroups import resolve_group_columns

MAX_LISTED_IMAGES = 5  # in an error message
DISTRIBUTION_GROUP = "training distribution"  # a subgroup column, with "inside" and "outside"


@dataclass(frozen=True, eq=False)
class ExternalValidation:
    """A study's results on an external cohort.

    Attributes:
        card: The evaluated classifier's model card.
        tables: Those of `evaluate_classifier`, and `ungradable` (id, label, problem). It and
            `predictions` have the results of the quality and distribution checks.
        file_names: The user's file name, indexed by image id.
        exclusion_counts: The number of images that the import excluded, by reason.
        semi_synthetic: Whether the external cohort has photographs from `ropml synthesize`.
    """

    card: ModelCard
    tables: Mapping[str, pd.DataFrame]
    file_names: pd.Series
    exclusion_counts: Mapping[str, int]
    semi_synthetic: bool = False

    def export_tables(self) -> dict[str, pd.DataFrame]:
        """Return `tables` with file names in place of ids, and without patients' pseudonyms.

        The pseudonyms' key was temporary, so the user could not resolve them.
        """
        exported_tables = {}
        for name, table in self.tables.items():
            if "id" in table:
                table = table.drop(columns="patient", errors="ignore")
                table.insert(0, "image", table.pop("id").map(self.file_names))
            exported_tables[name] = table
        return exported_tables


def evaluate_external_cohort(
    study: Path, source: CohortSource, rectangular_field: bool = False
) -> ExternalValidation:
    """Evaluate the study's classifier on the cohort at `source`.

    Args:
        study: A finished study's directory, with its training data.
        source: The cohort. Each column in `source.keep` is also evaluated by subgroup.
        rectangular_field: As for `Predictor`.

    Returns:
        The metrics and predictions. They include out-of-distribution photographs, which are also
        evaluated as a subgroup.

    Raises:
        InputError: If the study is incomplete or stale, or if the cohort has an unknown grade,
            a training photograph or a near-duplicate of one, or no gradable photograph.
    """
    predictor = Predictor(
        study,
        uses_masks=source.masks is not None,
        rectangular_field=rectangular_field,
        is_lazy=True,  # no sensitivity map or second opinion is computed
    )
    card = predictor.card
    training_ids = _read_training_ids(study, card)
    reference = ReferenceModels(study)
    specs = {card.input_spec, *reference.input_specs}
    with TemporaryDirectory() as temporary_directory:
        private_directory = Path(temporary_directory, "private")
        cohort = import_cohort(
            source,
            Path(temporary_directory, "copy"),
            private_directory,
            predictor.view_policy.mirror_equivariant,
        )
        originals = read_csv(private_directory / "originals.csv")
        file_names = originals[originals["status"] == "used"].set_index("id")["image"]
        grades = _encode_labels(cohort.grades, card)
        leaked_ids = _find_training_copies(study, training_ids, cohort, private_directory)
        _raise_if_leaked(file_names[leaked_ids])
        features, inputs = _measure_cohort(predictor, cohort, specs)
    is_gradable = (features["problem"] == "").to_numpy()
    if not is_gradable.any():
        problems = ", ".join(features["problem"].unique())
        raise InputError(f"No photograph could be graded: {problems}.")
    ungradable = grades[["id", "label"]].join(features[["problem", *QUALITY_COLUMNS]])[~is_gradable]
    checks = features.loc[is_gradable, ["id", *QUALITY_COLUMNS]]
    grades = grades[is_gradable]

    group_columns = resolve_group_columns(grades, source.keep or None, "--keep")
    if predictor.distribution_check:
        distances = features.loc[is_gradable, "distribution_distance"].astype(float)
        is_out_of_distribution = distances.map(exceeds_limit)
        checks = checks.assign(
            distribution_distance=distances, out_of_distribution=is_out_of_distribution
        )
        if is_out_of_distribution.any():
            grades = grades.assign(
                **{DISTRIBUTION_GROUP: np.where(is_out_of_distribution, "outside", "inside")}
            )
            group_columns.append(DISTRIBUTION_GROUP)
    probabilities = predictor.predict_probabilities(inputs[card.input_spec])
    comparators = reference.predict_rows(grades, inputs)
    tables = evaluate_classifier(
        study, card, grades, probabilities, features, group_columns, comparators
    )
    tables["predictions"] = tables["predictions"].merge(checks, how="left", on="id")
    tables["ungradable"] = ungradable
    return ExternalValidation(card, tables, file_names, cohort.left_out, cohort.semi_synthetic)


def _read_training_ids(study: Path, card: ModelCard) -> pd.Series:
    for data_path in (paths.USABLE, paths.FEATURES, paths.SOURCE):
        if not (study / data_path).exists():
            raise InputError(
                f"{study} lacks its training data: {data_path} is missing. "
                "Run `dvc pull` or `ropml run` there."
            )
    training_set = read_training_set(study)
    if compute_training_hash(training_set) != card.training_set:
        raise InputError(f"The split in {study} is newer than its model. Run `ropml run` there.")
    return training_set["id"]


def _encode_labels(grades: pd.DataFrame, card: ModelCard) -> pd.DataFrame:
    """Return `grades` with `label` as a categorical of the model's classes."""
    if unknown_labels := sorted(set(grades["label"]) - set(card.classes)):
        raise InputError(
            f"The cohort has the grade {unknown_labels[0]!r}; expected one of the study's "
            f"classes: {', '.join(card.classes)}. Map it with --grade."
        )
    return grades.assign(label=pd.Categorical(grades["label"], card.classes, card.ordered))


def _measure_cohort(
    predictor: Predictor, cohort: ImportedCohort, specs: set[InputSpec]
) -> tuple[pd.DataFrame, dict[InputSpec, np.ndarray]]:
    """Return the features in the order of `cohort.grades`, and the gradable images' inputs."""
    reads_measures, rows = any(spec.reads_measures for spec in specs), []
    inputs: dict[InputSpec, list[np.ndarray]] = {spec: [] for spec in specs}
    for image_id in tqdm(cohort.grades["id"], unit="photograph", disable=None, leave=False):
        vessel_map = predictor.segment_photo(*read_photo_and_mask(cohort, image_id))
        # Without the photograph, the major vessels are skipped; the baseline omits them.
        measurement = measure_features(
            vessel_map if reads_measures else replace(vessel_map, photo=None)
        )
        rows.append(
            {
                "id": image_id,
                "distribution_distance": predictor.compute_distribution_distance(vessel_map),
                **vessel_map.get_quality(),
                **measurement.to_row(),
            }
        )
        if not measurement.problem:
            for spec in specs:
                inputs[spec].append(prepare_input(spec, vessel_map, measurement.features))
    columns = ["id", "problem", *QUALITY_COLUMNS, "distribution_distance", *CATALOGUE]
    return pd.DataFrame(rows, columns=columns), {spec: np.array(inputs[spec]) for spec in specs}


def _find_training_copies(
    study: Path, training_ids: pd.Series, cohort: ImportedCohort, private_directory: Path
) -> list[str]:
    """Return the ids in `cohort` that are training photographs, or near-duplicates of one."""
    training_paths = {id: get_image_path(study / paths.SOURCE, "photos", id) for id in training_ids}
    photo_paths = {id: cohort.get_photo_path(id) for id in cohort.grades["id"]}
    signatures = np.concatenate(
        [
            SignatureStore(private_directory).load_signatures(photo_paths),
            SignatureStore(study / paths.PRIVATE).load_signatures(training_paths),
        ]
    )
    is_copy = np.zeros(len(signatures), bool)
    for group in find_near_duplicates(signatures):
        is_copy[group] = max(group) >= len(photo_paths)
    return [id for index, id in enumerate(photo_paths) if is_copy[index] or id in training_paths]


def _raise_if_leaked(file_names: pd.Series) -> None:
    if len(file_names):
        raise InputError(
            f"Data leakage: {len(file_names)} photograph(s) are in the study's training set: "
            f"{', '.join(file_names.head(MAX_LISTED_IMAGES))}. Remove them, and all other "
            "photographs of their patients, from the grading sheet."
        )
