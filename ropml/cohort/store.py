"""The de-identified copy that a study versions.

photos/ID.png, masks/ID.png   pixels only, black outside the retina, without text
grades.csv                    a row per photograph: id, patient, label, ...
ledger.csv                    the import history, which keeps splits stable
regrades.csv                  the labels that a review changed, if any
sheet_changes.csv             the labels that the sheet changed after the model was seen, if any
cohort.json                   classes, and exclusion counts
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ropml.cohort.ledger import extend_ledger
from ropml.cohort.origin import SEMI_SYNTHETIC
from ropml.deidentification import VERSION as DEIDENTIFICATION_VERSION
from ropml.errors import InputError
from ropml.files import TEMPORARY_PREFIX, format_csv, read_csv, write_atomically
from ropml.images import compute_image_id, write_png

FORMAT = 2
# Adds `semi_synthetic`. Only such cohorts use it, so that an older ropml rejects them.
SEMI_SYNTHETIC_FORMAT = 3
# Fields that format 1 lacks. Its copies have a black surround, but may show text.
FORMAT_1_DEFAULTS = {"deidentification_version": 1, "inpainted_count": 0, "near_duplicate_count": 0}


@dataclass(frozen=True)
class ImportedCohort:
    """A de-identified cohort on disk.

    Attributes:
        directory: Its location.
        grades: One row per photograph: `id`, `patient` (a pseudonym), `label` and further columns.
        ledger: The import history; see `ropml.cohort.ledger`.
        classes: The class names, mildest first if `ordered`.
        ordered: Whether the classes are ordinal.
        synthetic: Whether ropml drew the photographs.
        semi_synthetic: Whether `ropml synthesize` edited any of the photographs.
        left_out: Exclusion counts by status.
        agreement: `graders`, `photographs`, `pairwise` and `kappa`, or None without multiple votes.
        masks: The pixel hash of each original mask, by image id.
        deidentification_version: The version of the method that cleaned the photographs.
        inpainted_count: The number of photographs that had text over the retina.
        near_duplicate_count: The number of photographs that have a near-duplicate.
        mirror_equivariant: The argument with which `deidentify_photo` cleaned them.
    """

    directory: Path
    grades: pd.DataFrame
    ledger: pd.DataFrame
    classes: list[str]
    ordered: bool
    synthetic: bool
    left_out: dict[str, int]
    agreement: dict[str, float | None] | None
    masks: dict[str, str]
    deidentification_version: int
    inpainted_count: int
    near_duplicate_count: int
    semi_synthetic: bool = False
    mirror_equivariant: bool = False

    @property
    def origin(self) -> str:
        """One of "real", "synthetic" and "semi-synthetic"."""
        return SEMI_SYNTHETIC if self.semi_synthetic else "synthetic" if self.synthetic else "real"

    def get_photo_path(self, id: str) -> Path:
        """Return the path of the photograph with image id `id`."""
        return get_image_path(self.directory, "photos", id)

    def get_mask_path(self, id: str) -> Path | None:
        """Return the path of the user's mask for image id `id`, or None if there is none."""
        return get_image_path(self.directory, "masks", id) if id in self.masks else None


def get_image_path(directory: Path, kind: str, id: str) -> Path:
    return directory / kind / f"{id}.png"


def read_imported(directory: Path) -> ImportedCohort:
    """Read the tables and metadata of an imported cohort.

    Args:
        directory: A directory that `import_cohort` or `write_imported` wrote.

    Returns:
        The cohort. No image is decoded.

    Raises:
        InputError: `directory` holds no cohort, or one in a newer format.
    """
    if not (directory / "cohort.json").exists():
        raise InputError(f"{directory} holds no cohort. Run `ropml import`, or `dvc pull`.")
    metadata = json.loads((directory / "cohort.json").read_bytes())
    if (format_version := metadata.pop("format", None)) not in (1, FORMAT, SEMI_SYNTHETIC_FORMAT):
        raise InputError(
            f"{directory} is in format {format_version}, and this ropml reads formats up to "
            f"{SEMI_SYNTHETIC_FORMAT}. Upgrade ropml."
        )
    grades = read_csv(directory / "grades.csv")
    for name, dtype in metadata.pop("numbers").items():
        if name in grades:
            grades[name] = grades[name].replace("", "nan").astype(dtype)
    return ImportedCohort(
        directory, grades, read_csv(directory / "ledger.csv"), **(FORMAT_1_DEFAULTS | metadata)
    )


def store_photo(directory: Path, photo: np.ndarray) -> str:
    """Save a photograph that needs no de-identification, such as a synthetic one.

    Args:
        directory: The cohort's directory.
        photo: RGB pixels of shape (height, width, 3) and dtype uint8.

    Returns:
        The image id, a hash of the pixels.
    """
    id = compute_image_id(photo)
    write_png(get_image_path(directory, "photos", id), photo)
    return id


def write_imported(
    directory: Path,
    grades: pd.DataFrame,
    classes: Sequence[str],
    *,
    ordered: bool,
    synthetic: bool = False,
    semi_synthetic: bool = False,
    key_by_patient: bool = False,
    left_out: Mapping[str, int] | None = None,
    agreement: Mapping[str, float | None] | None = None,
    masks: Mapping[str, str] | None = None,
    inpainted_count: int = 0,
    near_duplicate_count: int = 0,
    mirror_equivariant: bool = False,
) -> ImportedCohort:
    """Write the tables and metadata of a cohort whose photographs are already in `directory`.

    Unchanged files are not rewritten. Unused images are deleted last.

    Args:
        directory: The cohort's directory.
        grades: One row per photograph, with `id`, `patient`, `label` and any further columns.
        classes: The class names, mildest first if `ordered`.
        ordered: Whether the classes are ordinal.
        synthetic: Whether ropml drew the photographs.
        semi_synthetic: Whether `ropml synthesize` edited any of the photographs.
        key_by_patient: Start a new ledger whose split keys are patient ids instead of image ids.
            For synthetic cohorts, whose pixels can round differently on another processor.
        left_out: Exclusion counts by status.
        agreement: Inter-rater agreement, as in `ImportedCohort`.
        masks: The pixel hash of each original mask, by image id.
        inpainted_count: The number of photographs that had text over the retina.
        near_duplicate_count: The number of photographs that have a near-duplicate.
        mirror_equivariant: As in `ImportedCohort`.

    Returns:
        The cohort, read back from `directory`.
    """
    metadata: dict[str, Any] = {
        "format": FORMAT,
        "classes": list(classes),
        "ordered": ordered,
        "synthetic": synthetic,
        "left_out": dict(left_out or {}),
        "agreement": agreement,
        "numbers": grades.select_dtypes("number").dtypes.astype(str).to_dict(),
        "masks": dict(sorted((masks or {}).items())),
        "deidentification_version": DEIDENTIFICATION_VERSION,
        "inpainted_count": inpainted_count,
        "near_duplicate_count": near_duplicate_count,
    }
    if mirror_equivariant:
        metadata["mirror_equivariant"] = True
    if semi_synthetic:
        metadata |= {"format": SEMI_SYNTHETIC_FORMAT, "semi_synthetic": True}
    path = directory / "ledger.csv"
    if key_by_patient:
        ledger = extend_ledger(None, grades).assign(ticket=lambda rows: rows["patient"])
    else:
        ledger = extend_ledger(read_csv(path) if path.exists() else None, grades)
    write_if_changed(path, format_csv(ledger))
    write_if_changed(directory / "grades.csv", format_csv(grades))
    write_if_changed(directory / "cohort.json", json.dumps(metadata, indent=2) + "\n")

    for kind, used_ids in (("photos", set(grades.id)), ("masks", metadata["masks"])):
        for path in (directory / kind).glob("*.png"):
            if re.fullmatch("[0-9a-f]{16}", path.stem) and path.stem not in used_ids:
                path.unlink()
    for temporary_path in directory.rglob(f"{TEMPORARY_PREFIX}*"):  # left by a killed process
        temporary_path.unlink()
    return read_imported(directory)


def write_if_changed(path: Path, text: str) -> None:
    """Replace a file only if its content changes."""
    if not path.exists() or path.read_bytes() != text.encode():
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(text.encode())
