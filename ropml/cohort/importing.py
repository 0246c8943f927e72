"""Creation and update of a study's de-identified copy of the cohort."""

import hmac
import secrets
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from filelock import FileLock

from ropml.cohort.audit import CohortAudit, audit_cohort
from ropml.cohort.copies import CopyWriter, remove_unused_files, write_copy
from ropml.cohort.duplicates import link_near_duplicates
from ropml.cohort.entries import Entry
from ropml.cohort.near_duplicates import SignatureStore
from ropml.cohort.regrades import apply_stored_regrades
from ropml.cohort.scans import Scanner
from ropml.cohort.sheet_changes import record_sheet_changes
from ropml.cohort.source import CohortSource
from ropml.cohort.store import (
    ImportedCohort,
    read_imported,
    write_if_changed,
    write_imported,
)
from ropml.cohort.visits import number_visits
from ropml.deidentification import TEXT_NOT_REMOVED, deidentify_photo
from ropml.deidentification import VERSION as DEIDENTIFICATION_VERSION
from ropml.errors import InputError
from ropml.files import format_csv, write_atomically
from ropml.images import read_photo
from ropml.parallel import map_in_threads


def import_cohort(
    source: CohortSource,
    output_directory: Path,
    private_directory: Path,
    mirror_equivariant: bool = False,
    study: Path | None = None,
) -> ImportedCohort:
    """Update the de-identified copy of a cohort. The user's files are only read.

    Args:
        source: The cohort's location and reading options.
        output_directory: Receives the copy, which may be versioned.
        private_directory: Receives what identifies patients: the pseudonym key, originals.csv,
            the scan caches and the thumbnails.
        mirror_equivariant: As for `deidentify_photo`.
        study: As for `record_sheet_changes`. Without it, no changes are recorded.

    Returns:
        The updated copy.

    Raises:
        InputError: `audit_cohort` rejects the cohort, the directories overlap with its files, or a
            photograph changes during the import.
    """
    _require_disjoint_paths(source, output_directory, private_directory)
    private_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_if_changed(private_directory / ".gitignore", "*\n")
    with (
        FileLock(private_directory / "import.lock"),
        remove_unused_files(output_directory, private_directory),
    ):
        previous = (
            read_imported(output_directory) if (output_directory / "cohort.json").exists() else None
        )
        writer = CopyWriter(output_directory, private_directory, previous, mirror_equivariant)
        audit = _audit_and_copy(source, private_directory, writer)
        if previous and study:
            record_sheet_changes(previous, audit.grades, study)

        key = _load_or_create_key(private_directory / "key")
        pseudonyms = [
            "p" + hmac.digest(key, patient.encode(), "sha256").hex()[:16]
            for patient in audit.grades.patient
        ]
        grades = apply_stored_regrades(
            audit.grades.assign(patient=pseudonyms), audit.classes, output_directory
        )
        file_pseudonyms = audit.files.id.map(grades.set_index("id").patient)
        write_if_changed(
            private_directory / "originals.csv",
            format_csv(audit.files.assign(pseudonym=file_pseudonyms)),
        )
        return write_imported(
            output_directory,
            grades,
            audit.classes,
            ordered=audit.ordered,
            semi_synthetic=audit.semi_synthetic,
            left_out=audit.left_out,
            agreement=audit.agreement,
            masks={id: digest for id, (_, digest) in audit.masks.items()},
            inpainted_count=len(audit.ids_with_text),
            near_duplicate_count=sum(map(len, audit.near_duplicates)),
            mirror_equivariant=mirror_equivariant,
        )


def upgrade_imported(source_directory: Path) -> bool:
    """Remove text from an earlier version's copy and link its near-duplicates, without originals.

    A photograph whose text can't be removed is excluded.

    Args:
        source_directory: The `output_directory` of an earlier `import_cohort`.

    Returns:
        Whether `source_directory` changed.

    Raises:
        InputError: `source_directory` holds no cohort in a supported format.
    """
    previous = read_imported(source_directory)
    if previous.synthetic or previous.deidentification_version == DEIDENTIFICATION_VERSION:
        return False

    signatures = SignatureStore()

    def clean_copy(id: str) -> tuple[bool, bool]:
        result = deidentify_photo(read_photo(previous.get_photo_path(id)))
        if not result.problem:
            write_copy(source_directory, id, result, previous.get_mask_path(id))
        signatures.add_photo(id, result.pixels)
        return not result.problem, result.has_text

    is_clean, had_text = np.transpose(
        map_in_threads(clean_copy, list(previous.grades.id), "Cleaning")
    )
    grades = previous.grades[is_clean]
    entries = {row.id: Entry(row.id, patient=row.patient) for row in grades.itertuples()}
    id_groups = signatures.find_groups({id: str(previous.get_photo_path(id)) for id in entries})
    groups = [[entries[id] for id in group] for group in id_groups]
    linked = link_near_duplicates(grades, groups, {patient: patient for patient in grades.patient})
    if "visit" in grades:
        no_dates = pd.Series(pd.NaT, grades.index)
        linked["visit"] = number_visits(grades.visit, no_dates, linked.patient, grades.patient)
    write_imported(
        source_directory,
        linked,
        previous.classes,
        ordered=previous.ordered,
        semi_synthetic=previous.semi_synthetic,
        left_out=Counter(previous.left_out) + Counter({TEXT_NOT_REMOVED: int((~is_clean).sum())}),
        agreement=previous.agreement,
        masks={id: digest for id, digest in previous.masks.items() if id in entries},
        inpainted_count=previous.inpainted_count + int((is_clean & had_text).sum()),
        near_duplicate_count=sum(map(len, groups)),
    )
    return True


def _audit_and_copy(
    source: CohortSource, private_directory: Path, writer: CopyWriter
) -> CohortAudit:
    # A mask is cleaned with its photograph, but is paired with it only after the scan.
    on_photo = None if source.masks else writer.stage_photo
    scanner = Scanner(private_directory / "scans.json", on_photo)
    audit = audit_cohort(source, scanner)
    scanner.save_cache()

    def update_copy(id: str) -> None:
        mask_path, mask_id = audit.masks.get(id, (None, None))
        if not writer.is_current(id, mask_id):
            writer.publish_photo(id, audit.photos[id], id in audit.ids_with_text, mask_path)

    map_in_threads(update_copy, list(audit.photos), "Importing")
    return audit


def _require_disjoint_paths(
    source: CohortSource, output_directory: Path, private_directory: Path
) -> None:
    """Reject nested paths: ropml would import its own copies, and version or delete user files."""
    for input_path in filter(None, (source.images, source.masks, source.labels)):
        for study_path in (output_directory, private_directory):
            pair = input_path.resolve(), study_path.resolve()
            if pair[0].is_relative_to(pair[1]) or pair[1].is_relative_to(pair[0]):
                raise InputError(
                    f"{input_path} and the study's {study_path} are nested. "
                    "Keep the study and your own files in separate directories."
                )


def _load_or_create_key(path: Path) -> bytes:
    if not path.exists():
        with write_atomically(path) as temporary_path:
            temporary_path.touch(mode=0o600)
            temporary_path.write_text(secrets.token_hex(32))
    return path.read_bytes().strip()
