"""Grades that were changed in the sheet after the review app had shown the model's results.

sheet_changes.csv has a row for each such photograph: its `id`, and its `original_label` in the
sheet when the results were shown. A photograph that left the cohort gets a row too, since it may
return with another grade. Rows are never removed: one counts while the label differs from it.
"""

from collections import Counter
from pathlib import Path

import pandas as pd

from ropml.cohort.decisions import DATABASE_PATH, DecisionStore
from ropml.cohort.regrades import (
    SHEET_CHANGES_NAME,
    read_regrades,
    read_sheet_changes,
    restore_sheet_labels,
)
from ropml.cohort.store import ImportedCohort, write_if_changed
from ropml.files import format_csv


def record_sheet_changes(previous: ImportedCohort, sheet_grades: pd.DataFrame, study: Path) -> None:
    """Update the sheet_changes.csv of `previous`, before an import replaces its labels.

    The sheet does not say who edited it, so any reviewer's exposure counts, unless the latest
    decision for the new grade was blind.

    Args:
        previous: The cohort as last imported.
        sheet_grades: The `id` and `label` of each photograph, as the sheet now gives them.
        study: The directory whose review database, if it has one, records the exposures.
    """
    previous_labels = _index_labels(restore_sheet_labels(previous))
    labels = _index_labels(sheet_grades)
    new_names = _find_renamed_classes(previous_labels, labels)
    regrades = read_regrades(previous)  # in a clone, the only record of exposures
    exposed_ids = set(regrades.loc[regrades["saw_model"], "id"])
    blind_labels, first_labels = set(), {}
    if (study / DATABASE_PATH).exists():
        store = DecisionStore(study)
        decisions = store.read_decisions()
        is_in_cohort = decisions["original_label"].isin(previous.classes)
        informed = decisions[decisions["saw_model"] & is_in_cohort].drop_duplicates("id")
        # These also reveal changes that an earlier version imported without recording them.
        first_labels = _index_labels(informed, "original_label")
        exposed_ids |= store.read_exposed_ids() | first_labels.keys()
        active = decisions[decisions["undone_at"].isna()]
        blind = active.drop_duplicates(["id", "label"], keep="last").query("not saw_model")
        blind_labels = set(zip(blind["id"], blind["label"], strict=True))

    original_labels = _index_labels(read_sheet_changes(previous.directory), "original_label")
    for image_id in (exposed_ids & previous_labels.keys()) - original_labels.keys():
        original_label = first_labels.get(image_id, previous_labels[image_id])
        label = labels.get(image_id)
        is_changed = label != new_names.get(original_label, original_label)
        if is_changed and (image_id, label) not in blind_labels:
            original_labels[image_id] = original_label
    if original_labels:
        rows = [(id, new_names.get(label, label)) for id, label in sorted(original_labels.items())]
        table = pd.DataFrame(rows, columns=["id", "original_label"])
        write_if_changed(previous.directory / SHEET_CHANGES_NAME, format_csv(table))


def _index_labels(table: pd.DataFrame, column: str = "label") -> dict[str, str]:
    return dict(zip(table["id"].tolist(), table[column].tolist(), strict=True))


def _find_renamed_classes(
    previous_labels: dict[str, str], labels: dict[str, str]
) -> dict[str, str]:
    """Map each class that is gone to the new class that has most of its photographs, if any."""
    previous_classes, classes = set(previous_labels.values()), set(labels.values())
    new_names = {}
    for name in previous_classes - classes:
        counts = Counter(label for id, label in labels.items() if previous_labels.get(id) == name)
        if counts and (new_name := counts.most_common(1)[0][0]) not in previous_classes:
            new_names[name] = new_name
    return new_names
