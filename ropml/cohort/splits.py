"""Assignment of patients to a test set and cross-validation folds, stratified by class."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Literal

import pandas as pd
from pydantic import Field

from ropml.cohort.ledger import extend_ledger, get_split_keys
from ropml.cohort.store import ImportedCohort
from ropml.errors import InputError
from ropml.settings import Settings

EvaluationProtocol = Literal["holdout", "cross_validation"]
MIN_TEST_PATIENTS = 10  # per class
MIN_NESTED_FOLDS = 3  # one to evaluate, one to validate and one to train on


class SplitSettings(Settings):
    """The `cohort` section of params.yaml.

    Attributes:
        test_share: The fraction of each class's infants in the test set, under `holdout`.
        folds: The number of cross-validation folds in the training set.
        seed: The random seed of both assignments.
    """

    test_share: float = Field(
        default=0.2, gt=0, lt=1, description="Fraction of each class's infants in the test set"
    )
    folds: int = Field(
        default=5, ge=2, le=100, description="Cross-validation folds in the training set"
    )
    seed: int = Field(default=0, ge=0, description="Random seed of the split and the folds")


@dataclass
class Infant:
    patient_id: str
    batch: int
    shuffle_key: str  # a seeded hash, so the order is independent of other infants
    labels: Counter[str] = field(default_factory=Counter)


def split_cohort(
    imported: ImportedCohort, settings: SplitSettings, protocol: EvaluationProtocol = "holdout"
) -> pd.DataFrame:
    """Split a cohort by patient. Later imports never move a patient between training and test.

    Args:
        imported: The cohort. Its `split` column, if it has one, defines the test set.
        settings: The test fraction, fold count and seed.
        protocol: With "cross_validation", there is no test set, and every patient is in a fold.

    Returns:
        `imported.grades` with `split` ("train" or "test") and `fold` (from 0; -1 in the test set).

    Raises:
        InputError: There is only one class, or the test set or a fold lacks a class.
    """
    table = assign_splits(imported.grades, settings, imported.ledger, protocol)
    require_every_class(table, imported.classes, settings, protocol)
    return table


def assign_splits(
    grades: pd.DataFrame,
    settings: SplitSettings,
    ledger: pd.DataFrame | None = None,
    protocol: EvaluationProtocol = "holdout",
) -> pd.DataFrame:
    """Like `split_cohort`, without checking that every class is in every fold."""
    ledger = extend_ledger(ledger, grades).astype({"batch": int})
    first_batches = ledger.groupby("ticket").batch.min()
    split_keys = grades.patient.map(get_split_keys(ledger))
    if protocol == "cross_validation":
        split = pd.Series("train", grades.index)
    elif "split" in grades:
        split = grades.split
    else:  # stratified by the labels at first import, so that regrading changes no split
        first_rows = ledger[ledger.batch == ledger.ticket.map(first_batches)]
        infants = _build_infants(first_rows.assign(patient=first_rows.ticket), settings.seed)
        is_test = split_keys.isin(_select_test_patients(infants, settings.test_share))
        split = is_test.map({True: "test", False: "train"})
    rows = grades[["id", "patient", "label"]].assign(
        ticket=split_keys, batch=split_keys.map(first_batches)
    )
    folds = _assign_folds(_build_infants(rows[split == "train"], settings.seed), settings.folds)
    return grades.assign(split=split, fold=[folds.get(patient, -1) for patient in grades.patient])


def select_default_protocol(grades: pd.DataFrame, settings: SplitSettings) -> EvaluationProtocol:
    """Return "cross_validation" if a class would have under `MIN_TEST_PATIENTS` test patients.

    A `split` column is the user's own choice of a test set, so it selects "holdout".
    """
    if "split" in grades or settings.folds < MIN_NESTED_FOLDS:
        return "holdout"
    test_set = assign_splits(grades, settings).query("split == 'test'")
    counts = test_set.groupby("label").patient.nunique().reindex(grades.label.unique())
    return "holdout" if (counts >= MIN_TEST_PATIENTS).all() else "cross_validation"


def is_cross_validated(table: pd.DataFrame) -> bool:
    """Return whether `table`, which has the `split` column of `split_cohort`, has no test set."""
    return not (table["split"] == "test").any()


def count_splits(table: pd.DataFrame, classes: Sequence[str]) -> pd.DataFrame:
    """Count the images and infants of each class in each split.

    Args:
        table: A result of `split_cohort`.
        classes: The class names, in the order of the result's rows.

    Returns:
        One row per class and one for "all". Columns are pairs of "train", "test" or "all" and
        "images" or "infants". An infant with two labels counts in both classes.
    """
    subsets = {split: table[table.split == split] for split in ("train", "test")} | {"all": table}
    counts = {}
    for split, rows in subsets.items():
        groups = [*(rows[rows.label == name] for name in classes), rows]
        counts[split, "images"] = [len(group) for group in groups]
        counts[split, "infants"] = [group.patient.nunique() for group in groups]
    return pd.DataFrame(counts, index=[*classes, "all"])


def require_every_class(
    table: pd.DataFrame,
    classes: Sequence[str],
    settings: SplitSettings,
    protocol: EvaluationProtocol = "holdout",
) -> None:
    """Raise `InputError` if the test set or a fold lacks a class, whose AUC would be undefined."""
    if len(classes) < 2:
        raise InputError(f"Every photograph is {classes[0]!r}. A classifier needs two classes.")
    if protocol == "cross_validation":
        _require_nested_folds(table, classes, settings.folds)
        return
    deficient_classes = {
        name: rows
        for name in classes
        if (rows := table[table.label == name]).fold.nunique() <= settings.folds
    }
    if not deficient_classes:
        return
    infant_counts = {
        name: rows.groupby("split").patient.nunique() for name, rows in deficient_classes.items()
    }
    details = "; ".join(
        f"{name!r} has {split_counts.sum()} infants ({split_counts.get('train', 0)} in training, "
        f"{split_counts.get('test', 0)} in test)"
        for name, split_counts in infant_counts.items()
    )
    min_train_count = min(split_counts.get("train", 0) for split_counts in infant_counts.values())
    if min_train_count < 2:
        hint = "Add infants, or merge or leave out the class with --grade"
    elif min_train_count < settings.folds:
        hint = (
            f"Add infants, or use {min_train_count} folds (--folds, or cohort.folds in params.yaml)"
        )
    else:
        hint = (
            "Try another seed (--seed, or cohort.seed in params.yaml), or correct your split column"
        )
    raise InputError(
        f"The test set and each of {settings.folds} folds need an infant of every class, "
        f"but {details}. {hint}."
    )


def _require_nested_folds(table: pd.DataFrame, classes: Sequence[str], fold_count: int) -> None:
    if fold_count < MIN_NESTED_FOLDS:
        raise InputError(
            f"evaluate.protocol: cross_validation needs at least {MIN_NESTED_FOLDS} folds, "
            f"received {fold_count}. Raise cohort.folds in params.yaml, or use `holdout`."
        )
    infant_counts = {
        name: rows.patient.nunique()
        for name in classes
        if (rows := table[table.label == name]).fold.nunique() < fold_count
    }
    if not infant_counts:
        return
    details = "; ".join(f"{name!r} has {count} infants" for name, count in infant_counts.items())
    if (min_count := min(infant_counts.values())) < MIN_NESTED_FOLDS:
        hint = "Add infants, or merge or leave out the class with --grade"
    elif min_count < fold_count:
        hint = f"Add infants, or use {min_count} folds (--folds, or cohort.folds in params.yaml)"
    else:
        hint = "Try another seed (--seed, or cohort.seed in params.yaml)"
    raise InputError(
        f"Each of {fold_count} folds needs an infant of every class, but {details}. {hint}."
    )


def _build_infants(rows: pd.DataFrame, seed: int) -> list[Infant]:
    infants: dict[str, Infant] = {}
    ordered = rows.sort_values("id")[["patient", "batch", "ticket", "label"]]
    for patient, batch, split_key, label in ordered.to_numpy().tolist():
        if patient not in infants:
            shuffle_key = hashlib.sha256(f"{seed} {split_key}".encode()).hexdigest()
            infants[patient] = Infant(patient, batch, shuffle_key)
        infants[patient].labels[label] += 1
    return sorted(infants.values(), key=lambda infant: (infant.batch, infant.shuffle_key))


def _iterate_by_rarity(infants: list[Infant]) -> Iterator[tuple[Infant, str, Counter[str]]]:
    """Yield each infant, its rarest class, and the class counts up to and including its batch.

    Within a batch, rare classes come first, since they are the hardest to stratify.
    """
    total_counts: Counter[str] = Counter()
    for _, members in groupby(infants, lambda infant: infant.batch):
        batch = list(members)
        total_counts.update(label for infant in batch for label in infant.labels)
        rarity = [min((total_counts[label], label) for label in infant.labels) for infant in batch]
        for (_, rarest_class), infant in sorted(
            zip(rarity, batch, strict=True), key=lambda pair: pair[0]
        ):
            yield infant, rarest_class, total_counts


def _select_test_patients(infants: list[Infant], test_fraction: float) -> set[str]:
    test_patients = set()
    assigned_counts: Counter[str] = Counter()
    test_counts: Counter[str] = Counter()
    for infant, rarest_class, total_counts in _iterate_by_rarity(infants):
        assigned_counts.update(infant.labels.keys())
        is_last_of_class = any(
            not test_counts[label] and assigned_counts[label] == total_counts[label]
            for label in infant.labels
        )
        if is_last_of_class or test_counts[rarest_class] < max(
            1, math.floor(test_fraction * assigned_counts[rarest_class] + 0.5)
        ):
            test_patients.add(infant.patient_id)
            test_counts.update(infant.labels.keys())
    return test_patients


def _assign_folds(infants: list[Infant], fold_count: int) -> dict[str, int]:
    """Assign each infant to the fold with the fewest of its rarest class, then of its others."""
    folds = {}
    class_counts: dict[str, list[int]] = defaultdict(lambda: [0] * fold_count)
    image_counts = [0] * fold_count
    for infant, rarest_class, _ in _iterate_by_rarity(infants):
        *_, fold = min(
            (
                class_counts[rarest_class][index],
                sum(class_counts[label][index] > 0 for label in infant.labels),
                image_counts[index],
                index,
            )
            for index in range(fold_count)
        )
        folds[infant.patient_id] = fold
        image_counts[fold] += infant.labels.total()
        for label in infant.labels:
            class_counts[label][fold] += 1
    return folds
