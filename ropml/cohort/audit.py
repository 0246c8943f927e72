"""The audit of a cohort: which rows and files are used, and why the others are excluded."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from ropml.cohort.duplicates import (
    group_duplicates,
    link_near_duplicates,
    link_patients,
    merge_infants,
    resolve_duplicates,
)
from ropml.cohort.entries import USED, Entry, canonicalize_patient_ids, parse_eye, read_entries
from ropml.cohort.grades import assign_classes, measure_agreement
from ropml.cohort.image_directory import ImageDirectory
from ropml.cohort.layouts import load_sheet
from ropml.cohort.scans import Scan, Scanner
from ropml.cohort.sheets import Sheet
from ropml.cohort.source import CohortSource
from ropml.cohort.table import build_grade_table
from ropml.errors import InputError

NOT_A_PHOTOGRAPH = "not a photograph"
UNPAIRED_MASK = "mask without a photograph"
MIN_UNREADABLE_LIMIT = 3  # this many unreadable files are tolerated in a cohort of any size


@dataclass(frozen=True)
class CohortAudit:
    """The result of `audit_cohort`. It holds file names and patient ids, so it is never versioned.

    Attributes:
        files: One row per file or unmatched name, with the columns `image`, `patient`, `label`,
            `status`, `detail`, `rows` and `id`.
        grades: One row per used photograph, sorted by `id`, with `patient`, `label` and any
            further columns.
        classes: The class names in use, mildest first if `ordered`.
        ordered: Whether the classes are ordinal.
        agreement: Inter-rater agreement, or None if no photograph has two votes.
        rows: The sheet's row count; 0 if the labels come from file names.
        photos: The path of each used photograph, by image id.
        masks: The path and the pixel hash of each mask, by image id.
        ids_with_text: The ids of used photographs with text over the retina.
        near_duplicates: Groups of file names.
        semi_synthetic: Whether `ropml synthesize` edited any used photograph.
    """

    files: pd.DataFrame
    grades: pd.DataFrame
    classes: list[str]
    ordered: bool
    agreement: dict[str, float | None] | None
    rows: int
    photos: dict[str, str]
    masks: dict[str, tuple[str, str]]
    ids_with_text: frozenset[str]
    near_duplicates: list[list[str]]
    semi_synthetic: bool = False

    @property
    def left_out(self) -> dict[str, int]:
        """Exclusion counts by status. Files other than photographs are not counted."""
        counts = Counter(self.files.status)
        return {
            reason: counts[reason] for reason in sorted(counts.keys() - {USED, NOT_A_PHOTOGRAPH})
        }


def audit_cohort(source: CohortSource, scanner: Scanner | None = None) -> CohortAudit:
    """Read a cohort without modifying it, and assign a status to each row and file.

    Args:
        source: The cohort's location and reading options.
        scanner: Decodes the images. The default has no cache.

    Returns:
        The used photographs' grades, and the status of every file.

    Raises:
        InputError: The sheet is invalid or ambiguous, a kept column is an identifier, too many
            photographs are unreadable, or none is usable.
    """
    scanner = scanner or Scanner()
    directory = ImageDirectory(source.images, "--images", excluded_directory=source.masks)
    sheet, source = load_sheet(source, directory)
    entries = read_entries(sheet, source, directory)
    classes, ordered = assign_classes(_select_used(entries), sheet, source)
    canonical_ids = canonicalize_patient_ids(_select_used(entries), sheet.name, source.similar_ids)

    scans = _scan_photos(_select_used(entries), source, directory, scanner)
    duplicates = group_duplicates(_select_used(entries))
    infants = link_patients(duplicates.values(), canonical_ids)
    class_order = classes if ordered else None
    agreement = measure_agreement(
        [resolve_duplicates(group, canonical_ids, class_order) for group in duplicates.values()]
    )
    masks, unpaired_masks = _pair_masks(_select_used(entries), source, directory, scans, scanner)

    referenced_paths = {directory.files.get(entry.image) for entry in entries} | {
        mask[0] for mask in masks.values()
    }
    entries += _list_unreferenced_files(directory, referenced_paths, sheet) + unpaired_masks
    used_entries = sorted(
        {entry.id: entry for entry in _select_used(entries)}.values(), key=lambda entry: entry.id
    )
    if not used_entries:
        examples = "".join(
            f"\n  {len(group)} {reason}, such as {group.image.iloc[0]!r} {group.detail.iloc[0]}"
            for reason, group in _build_file_table(entries).groupby("status")
        )
        raise InputError(f"{sheet.name} gives no usable photograph. Check --images.{examples}")
    present_classes = {entry.label for entry in used_entries}
    # Excluded photographs are searched too, since they can link two patient ids.
    paths = {image_id: directory.files[group[0].image] for image_id, group in duplicates.items()}
    near_duplicates = [
        sorted((duplicates[image_id][0] for image_id in group), key=lambda entry: entry.image)
        for group in scanner.signatures.find_groups(paths)
    ]
    merged_infants = merge_infants(near_duplicates, infants)
    used_duplicates = [duplicates[entry.id] for entry in used_entries]
    grades = build_grade_table(
        used_duplicates, canonical_ids, infants, merged_infants, sheet, source
    )
    grades = link_near_duplicates(grades, near_duplicates, infants)
    return CohortAudit(
        _build_file_table(entries),
        grades,
        [name for name in classes if name in present_classes],
        ordered,
        agreement,
        0 if sheet.from_names else len(sheet.rows),
        {entry.id: directory.files[entry.image] for entry in used_entries},
        masks,
        frozenset(entry.id for entry in used_entries if scans[paths[entry.id]].has_text),
        sorted([entry.image for entry in group] for group in near_duplicates),
        any(
            scans[directory.files[entry.image]].is_semi_synthetic
            for group in used_duplicates
            for entry in group
        ),
    )


def _select_used(entries: list[Entry]) -> list[Entry]:
    return [entry for entry in entries if entry.status == USED]


def _scan_photos(
    entries: list[Entry], source: CohortSource, directory: ImageDirectory, scanner: Scanner
) -> dict[str, Scan]:
    scans = scanner.scan_photos(directory.files[entry.image] for entry in entries)
    for entry in entries:
        scan = scans[directory.files[entry.image]]
        entry.id = scan.id
        if scan.problem:
            entry.exclude("unreadable", scan.problem)
        if scan.text_problem:
            entry.exclude(scan.text_problem, "export it again without burned-in text")
        if not (sheet_eye := parse_eye(entry.eye)):
            entry.eye = scan.eye
        elif scan.eye and scan.eye != sheet_eye:
            entry.exclude("two eyes", f"the sheet says {sheet_eye}, the DICOM header {scan.eye}")
    failures = [f"\n  {path} {scan.problem}" for path, scan in scans.items() if scan.problem]
    if len(failures) > max(MIN_UNREADABLE_LIMIT, source.max_unreadable * len(scans)):
        raise InputError(
            f"{len(failures)} of {len(scans)} photographs are unreadable, over the limit "
            f"--max-unreadable {source.max_unreadable:g}. Copy them again, or exclude them with "
            f"--max-unreadable 1.{''.join(failures[:10])}"
        )
    return scans


def _pair_masks(
    entries: list[Entry],
    source: CohortSource,
    photo_directory: ImageDirectory,
    scans: dict[str, Scan],
    scanner: Scanner,
) -> tuple[dict[str, tuple[str, str]], list[Entry]]:
    """Return the path and hash of each mask by image id, and entries for the unpaired masks.

    A photograph without a mask is excluded: widths from two mask sources are not comparable.
    """
    if source.masks is None:
        return {}, []
    mask_directory = ImageDirectory(source.masks, "--masks", excluded_directory=source.images)
    is_same_directory = source.masks.samefile(source.images)
    mask_paths = {}
    for entry in entries:
        matches = mask_directory.find_masks(entry.image, Path(photo_directory.files[entry.image]))
        if len(matches) == 1:
            mask_paths[entry.id] = mask_directory.files[matches[0]]
        else:
            entry.exclude("ambiguous mask" if matches else "no mask", " or ".join(matches[:2]))

    mask_scans, photo_counts, masks = (
        scanner.scan_masks(mask_paths.values()),
        Counter(mask_paths.values()),
        {},
    )
    for entry in _select_used(entries):
        path, size = mask_paths[entry.id], scans[photo_directory.files[entry.image]].size
        mask = mask_scans[path]
        if photo_counts[path] > 1:
            entry.exclude("ambiguous mask", f"{path} fits {photo_counts[path]} photographs")
        elif mask.problem or mask.size != size:
            problem = mask.problem or f"is {mask.size}, and the photograph {size}."
            entry.exclude("unusable mask", f"{path} {problem}")
        else:
            masks[entry.id] = (path, mask.id)
    unpaired_names = (
        []
        if is_same_directory
        else [
            name
            for name in mask_directory.photographs
            if mask_directory.files[name] not in photo_counts
        ]
    )
    return masks, [Entry(name, status=UNPAIRED_MASK) for name in unpaired_names]


def _list_unreferenced_files(
    directory: ImageDirectory, referenced_paths: set[str | None], sheet: Sheet
) -> list[Entry]:
    photographs = set(directory.photographs)
    status = "not in the layout" if sheet.from_names else "not in the sheet"
    return [
        Entry(name, status=status if name in photographs else NOT_A_PHOTOGRAPH)
        for name, path in directory.files.items()
        if path not in referenced_paths
    ]


def _build_file_table(entries: list[Entry]) -> pd.DataFrame:
    """Tabulate `entries`, merging those with one image, status and patient (one per grader)."""
    groups = defaultdict(list)
    for entry in entries:
        row_key = 0 if entry.image else entry.row
        groups[entry.image, entry.status, entry.patient.casefold(), row_key].append(entry)
    return pd.DataFrame(
        {
            "image": first.image,
            "patient": first.patient,
            "label": first.label,
            "status": first.status,
            "detail": first.detail,
            "rows": " ".join(str(entry.row) for entry in (first, *others) if entry.row),
            "id": first.id,
        }
        for _, (first, *others) in sorted(groups.items())
    )
