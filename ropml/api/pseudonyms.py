"""A study's pseudonyms of its own patients, whose photographs are no evidence about themselves."""

from pathlib import Path

from ropml.cohort.sheets import normalize_text
from ropml.cohort.visit_sheet import VisitSheet
from ropml.errors import InputError
from ropml.files import read_csv
from ropml.study.paths import PRIVATE

ORIGINALS = PRIVATE / "originals.csv"


def find_pseudonym(study_directory: Path, patient: str) -> str:
    """Return the pseudonym of `patient`. As on import, case and surrounding spaces are ignored."""
    if not (originals_path := study_directory / ORIGINALS).exists():
        raise InputError(
            f"--patient needs {originals_path}, which exists only in the working copy "
            "that imported the cohort."
        )
    if not (pseudonym := _read_pseudonyms(originals_path).get(normalize_text(patient).casefold())):
        raise InputError(
            f"{originals_path} has no patient {patient!r}. For a new patient, omit --patient."
        )
    return pseudonym


def find_photo_pseudonyms(study_directory: Path, sheet: VisitSheet) -> dict[str, str]:
    """Return a pseudonym by photograph, for the patients of `sheet` that the study imported."""
    if not (originals_path := study_directory / ORIGINALS).exists():
        return {}
    patients = sheet.assignments["patient"]
    folded_ids = patients[patients != ""].map(str.casefold)
    return folded_ids.map(_read_pseudonyms(originals_path)).dropna().to_dict()


def _read_pseudonyms(originals_path: Path) -> dict[str, str]:
    used_rows = read_csv(originals_path).query("status == 'used'")[::-1]  # the first row wins
    return dict(zip(used_rows["patient"].map(str.casefold), used_rows["pseudonym"], strict=True))
