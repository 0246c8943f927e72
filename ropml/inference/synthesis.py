"""A semi-synthetic cohort: ungraded photographs, each edited to every class."""

import json
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ropml.cohort.duplicates import merge_patients
from ropml.cohort.entries import extract_patient_id, normalize_patient_id
from ropml.cohort.image_directory import ImageDirectory
from ropml.cohort.near_duplicates import find_near_duplicates
from ropml.cohort.origin import is_semi_synthetic_photo, write_semi_synthetic_photo
from ropml.cohort.same_eye import VesselPattern, extract_vessel_pattern, find_same_eye_pairs
from ropml.cohort.signatures import compute_signature
from ropml.deidentification import deidentify_photo
from ropml.editing import UneditablePhotoError
from ropml.editing.severities import (
    CURVATURE_FACTOR_RANGES,
    WIDTH_FACTOR_RANGES,
    DecidingSign,
    plan_edits,
)
from ropml.errors import UNREADABLE, InputError
from ropml.files import write_csv
from ropml.images import compute_image_id, read_photo
from ropml.inference.vessel_editing import create_vessel_editor
from ropml.parallel import map_in_threads
from ropml.segmentation import load_segmenter

FORMAT = 1


@dataclass(eq=False)
class SourcePhoto:
    """One input file. `name`, `path`, `patient` and `detail` may identify a person.

    Attributes:
        name: Its path below the images directory.
        path: Its full path.
        patient: The id that the patient pattern finds in `name`, or "".
        id: The hash of its de-identified pixels, or "" if it has none.
        signature: For the near-duplicate search.
        pattern: For the search for other exposures of its eye.
        problem: Why it is not edited, or "".
        detail: An explanation of `problem`.
    """

    name: str
    path: Path
    patient: str = ""
    id: str = ""
    signature: np.ndarray | None = None
    pattern: VesselPattern | None = None
    problem: str = ""
    detail: str = ""


def synthesize_cohort(
    images_directory: Path,
    output_directory: Path,
    sign: DecidingSign,
    seed: int,
    patient_pattern: re.Pattern[str] | None = None,
    rectangular_field: bool = False,
) -> tuple[pd.DataFrame, list[SourcePhoto]]:
    """Write photos/, grades.csv and synthesis.json, none of which holds a source's name.

    Args:
        images_directory: The ungraded photographs, searched recursively.
        output_directory: An empty directory.
        sign: The sign that decides the class.
        seed: Seeds each photograph's factors, together with its pixels.
        patient_pattern: Extracts a patient id from each name, which also links fellow eyes.
        rectangular_field: As in `ropml.segment`.

    Returns:
        The rows of grades.csv, and the photographs that were not edited. If there are no rows,
        nothing is written.

    Raises:
        InputError: `images_directory` contains no images, or `patient_pattern` is ambiguous.
    """
    directory = ImageDirectory(images_directory, "--images")
    sources = [SourcePhoto(name, Path(directory.files[name])) for name in directory.photographs]
    if not sources:
        raise InputError(f"--images {images_directory} contains no images.")
    map_in_threads(lambda source: _scan_source(source, patient_pattern), sources, "Reading")
    selected: dict[str, SourcePhoto] = {}
    for source in (source for source in sources if not source.problem):
        if (first := selected.setdefault(source.id, source)) is not source:
            source.problem, source.detail = "duplicate", f"same pixels as {first.name}"
    patient_ids = _assign_patient_ids(sources)

    def edit_source(source: SourcePhoto) -> list[dict[str, Any]]:
        try:
            pixels = deidentify_photo(read_photo(source.path)).pixels
            editor = create_vessel_editor(pixels, rectangular_field=rectangular_field)
        except UneditablePhotoError as error:
            source.problem = error.problem
            return []
        return [
            {
                "image": write_semi_synthetic_photo(
                    output_directory / "photos",
                    f"{source.id}-{edit.label}",
                    editor.edit(edit.width_factor, edit.curvature_factor, edit.edit_seed),
                ),
                "patient": patient_ids[source.id],
                **edit._asdict(),
                "source_id": source.id,
            }
            for edit in plan_edits(sign, np.random.default_rng([seed, int(source.id, 16)]))
        ]

    load_segmenter()  # cached, so that the threads share one
    row_groups = map_in_threads(edit_source, [selected[id] for id in sorted(selected)], "Editing")
    grades = pd.DataFrame([row for rows in row_groups for row in rows])
    excluded = [source for source in sources if source.problem]
    if len(grades):
        write_csv(grades, output_directory / "grades.csv")
        record = {
            "format": FORMAT,
            "sign": sign,
            "seed": seed,
            "width_factor_ranges": WIDTH_FACTOR_RANGES,
            "curvature_factor_ranges": CURVATURE_FACTOR_RANGES,
            "left_out": Counter(sorted(source.problem for source in excluded)),
        }
        (output_directory / "synthesis.json").write_bytes(
            f"{json.dumps(record, indent=2)}\n".encode()
        )
    return grades, excluded


def _scan_source(source: SourcePhoto, patient_pattern: re.Pattern[str] | None) -> None:
    """Fill in the fields of `source` that depend on no other photograph."""
    if patient_pattern:
        source.patient = extract_patient_id(source.name, patient_pattern)
    try:
        photo = deidentify_photo(read_photo(source.path))
    except InputError as error:
        source.problem, source.detail = UNREADABLE, str(error)
        return
    if photo.problem:
        source.problem = photo.problem
        return
    source.id, source.signature = compute_image_id(photo.pixels), compute_signature(photo.pixels)
    source.pattern = extract_vessel_pattern(photo.pixels, photo.visible_mask)
    if is_semi_synthetic_photo(source.path):
        source.problem = "already edited"
    elif patient_pattern and not source.patient:
        source.problem, source.detail = "no patient id", "--patient-pattern does not match"


def _assign_patient_ids(sources: list[SourcePhoto]) -> dict[str, str]:
    """Map each source id to a patient id, which copies and other exposures of its eye share.

    Photographs that are not edited are searched too, since one can link two others.
    """
    signatures = {source.id: source.signature for source in sources if source.id}
    patterns = {source.id: source.pattern for source in sources if source.pattern}
    source_ids, pattern_ids = sorted(signatures), sorted(patterns)
    if not source_ids:
        return {}
    copies = find_near_duplicates(np.array([signatures[id] for id in source_ids]))
    same_eye_pairs = find_same_eye_pairs([patterns[id] for id in pattern_ids])
    ids_by_patient: dict[str, list[str]] = {}
    for source in sources:
        if source.id and source.patient:
            ids_by_patient.setdefault(normalize_patient_id(source.patient), []).append(source.id)
    roots = merge_patients(
        [
            *([source_ids[index] for index in group] for group in copies),
            *([pattern_ids[index] for index in pair] for pair in same_eye_pairs),
            *ids_by_patient.values(),
        ]
    )
    return {id: f"eye-{roots.get(id, id)}" for id in source_ids}
