"""Merging of exact duplicates into one labelled photograph, and linking of their patients."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import pandas as pd

from ropml.cohort.entries import FINAL, Entry
from ropml.cohort.grades import select_consensus
from ropml.errors import InputError

NEAR_DUPLICATE = "near-duplicate of"


def group_duplicates(entries: list[Entry]) -> dict[str, list[Entry]]:
    """Group entries by image id. Each group's representative is first: graded, then by name."""
    duplicates = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: (entry.id, not entry.grades, entry.image)):
        duplicates[entry.id].append(entry)
    return duplicates


def link_patients(
    duplicates: Iterable[list[Entry]], canonical_ids: dict[str, str]
) -> dict[str, str]:
    """Map each raw patient id to its infant.

    Two ids that share a photograph may be one infant, so they are merged to prevent data leakage.
    """
    roots = merge_patients(
        [canonical_ids[entry.patient] for entry in group if entry.patient] for group in duplicates
    )
    return {raw_id: roots.get(patient, patient) for raw_id, patient in canonical_ids.items()}


def link_near_duplicates(
    grades: pd.DataFrame, groups: list[list[Entry]], infants: dict[str, str]
) -> pd.DataFrame:
    """Return `grades` with one `patient` for all infants that share a group of near-duplicates.

    That keeps them on one side of the split and in one fold. Each entry's `detail` names a copy.

    Raises:
        InputError: The user's own split has such infants on both sides.
    """
    for first, *others in groups:
        for entry, other in [(first, others[0]), *((entry, first) for entry in others)]:
            entry.detail = entry.detail or f"{NEAR_DUPLICATE} {other.image}"
    patient_groups = _list_infants(groups, infants)
    roots = merge_patients(patient_groups)
    grades = grades.assign(patient=[roots.get(patient, patient) for patient in grades.patient])
    if "split" in grades:
        split_counts = grades.groupby("patient").split.nunique()
        conflicts = [
            " = ".join(entry.image for entry in group)
            for group, patients in zip(groups, patient_groups, strict=True)
            if len(set(patients)) > 1 and split_counts.get(roots[patients[0]], 0) > 1
        ]
        if conflicts:
            raise InputError(
                f"{len(conflicts)} group(s) of near-duplicates join infants in train with infants "
                f"in test: {'; '.join(conflicts[:5])}. Put their infants on one side, or let "
                'ropml split them with --split-column "".'
            )
    return grades


def merge_infants(groups: list[list[Entry]], infants: dict[str, str]) -> dict[str, str]:
    """Map each infant in `groups` to the `patient` that `link_near_duplicates` gives it."""
    return merge_patients(_list_infants(groups, infants))


def _list_infants(groups: list[list[Entry]], infants: dict[str, str]) -> list[list[str]]:
    return [[infants.get(entry.patient, entry.id) for entry in group] for group in groups]


def merge_patients(groups: Iterable[list[str]]) -> dict[str, str]:
    """Map each patient to the first, in sort order, of those that the groups connect it to."""
    from scipy.cluster.hierarchy import DisjointSet  # slow to import

    components = DisjointSet()
    for group in groups:
        for patient in group:
            components.add(patient)
            components.merge(group[0], patient)
    return {
        patient: root
        for component in components.subsets()
        for root in [min(component)]
        for patient in component
    }


def resolve_duplicates(
    group: list[Entry], canonical_ids: dict[str, str], class_order: Sequence[str] | None
) -> dict[str, str]:
    """Label or exclude the entries of one photograph, in place. Return each grader's vote."""
    first = group[0]
    grade_pairs = {pair for entry in group for pair in entry.grades.items()}
    votes = dict(sorted(grade_pairs))
    status = detail = ""
    if len({canonical_ids.get(entry.patient) for entry in group}) > 1:
        status, votes = "two patients", {}
        detail = _format_detail(f"{entry.image} ({entry.patient})" for entry in group)
    elif len(votes) < len(grade_pairs):
        status, votes = "two grades", {}
        detail = _format_detail(
            f"{entry.image} ({', '.join(entry.grades.values())})" for entry in group
        )
        if all(entry.image == first.image for entry in group) and FINAL in first.grades:
            detail += ". With a row per grader, use --grader-column"
    final_label = votes.pop(FINAL, None)
    winners = [final_label] if final_label else select_consensus(votes.values(), class_order)
    if not status and len(winners) != 1:
        status, detail = "tie" if winners else "no grade", " or ".join(winners)

    for entry in group:
        if status:
            entry.exclude(status, detail)
            continue
        entry.label, entry.grades = winners[0], votes
        if entry.image != first.image:
            entry.exclude("duplicate", f"same pixels as {first.image}")
    return votes


def _format_detail(descriptions: Iterable[str]) -> str:
    return "same pixels: " + "; ".join(sorted(set(descriptions))[:5])
