"""Grading new photographs with a study's model, as rows of predictions.csv."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ropml.cohort.image_directory import ImageDirectory
from ropml.errors import UNREADABLE, InputError
from ropml.images import compute_image_id, read_mask, read_photo
from ropml.inference.cases import CaseResult
from ropml.inference.distribution import add_override_warnings
from ropml.inference.predictor import Predictor
from ropml.inference.vessel_maps import DISC_COLUMNS
from ropml.runtime.fingerprints import compute_fingerprint
from ropml.study import paths

# They follow the columns of ropml 0.1.0, which keep their positions.
TRAILING_COLUMNS = ("detail", "id", "path", *DISC_COLUMNS)

GradeCallback = Callable[[CaseResult], None]


@dataclass(frozen=True, eq=False)
class GradedPhoto:
    """One photograph's results.

    Attributes:
        row: Its row of predictions.csv, without the columns that it lacks.
        result: None if the photograph or its mask is unreadable. `row["detail"]` then says why.
    """

    row: dict[str, Any]
    result: CaseResult | None = None


class PhotoGrader:
    """A study's loaded models. Its methods may be called from several threads.

    Args:
        study_directory: A directory that contains the study's `model` directory.
        masks: If the study was trained on masks: their directory, or True if they are arrays.
        rectangular_field: Whether to accept images without a rim, even if the study does not.
        is_lazy: As for `Predictor`.

    Attributes:
        predictor: The models.
        model_id: A hash of the model's files.
    """

    def __init__(
        self,
        study_directory: Path,
        masks: Path | bool | None = None,
        rectangular_field: bool = False,
        is_lazy: bool = False,
    ) -> None:
        self._mask_directory = ImageDirectory(masks, "--masks") if isinstance(masks, Path) else None
        self.predictor = Predictor(study_directory, bool(masks), rectangular_field, is_lazy=is_lazy)
        # Stored predictions from a model without decision rules have a hash that omits their path.
        model_paths = [p for p in paths.MODEL if p != paths.DECISION_RULES or self.predictor.rules]
        self.model_id = compute_fingerprint(*(study_directory / path for path in model_paths))

    def grade_photo(
        self,
        path: Path,
        pseudonym: str | None = None,
        allow_out_of_distribution: bool = False,
        on_grade: GradeCallback | None = None,
    ) -> GradedPhoto:
        """Read and grade the file `path`. An unreadable file gets a `problem`.

        Raises:
            InputError: If a part of the model that was loaded lazily is invalid.
        """
        file_columns = {"image": str(path), "path": str(path.absolute())}
        try:
            photo, mask = read_photo(path), self._read_matching_mask(path)
        except InputError as error:
            return GradedPhoto(file_columns | {"problem": UNREADABLE, "detail": str(error)})
        graded = self.grade_pixels(
            photo, path.name, mask, pseudonym, allow_out_of_distribution, on_grade
        )
        return GradedPhoto(graded.row | file_columns, graded.result)

    def grade_pixels(
        self,
        photo: np.ndarray,
        file_name: str,
        mask: np.ndarray | None = None,
        pseudonym: str | None = None,
        allow_out_of_distribution: bool = False,
        on_grade: GradeCallback | None = None,
    ) -> GradedPhoto:
        """Grade a decoded photograph.

        `on_grade` receives the result of `Predictor.grade_case`, whose arguments the others are,
        before `Predictor.complete_case` runs.
        """
        result = self.predictor.grade_case(
            photo,
            mask,
            file_name=file_name,
            patient=pseudonym,
            allow_out_of_distribution=allow_out_of_distribution,
        )
        if on_grade:
            on_grade(result)
        result = self.predictor.complete_case(result)
        map_row = result.vessel_map.to_row()
        row = {
            "image": file_name,
            **result.to_row(),
            "id": compute_image_id(photo),
            **{column: map_row[column] for column in DISC_COLUMNS},
        }
        return GradedPhoto(row, result)

    def build_table(self, rows: Sequence[dict[str, Any]]) -> pd.DataFrame:
        """Return `rows` as a table, with the columns `trained_on`, `warning` and `model`."""
        table = add_override_warnings(pd.DataFrame(rows)).assign(model=self.model_id)
        table.insert(1, "trained_on", self.predictor.card.trained_on)
        leading_columns = [column for column in table if column not in TRAILING_COLUMNS]
        table = table.reindex(columns=[*leading_columns, *TRAILING_COLUMNS])
        return table.assign(**table[["detail", "id", "path"]].astype("str").fillna(""))

    def _read_matching_mask(self, photo_path: Path) -> np.ndarray | None:
        """Read the mask whose name matches `photo_path`, by the same rule as on import."""
        masks = self._mask_directory
        if not (masks and (mask_names := masks.find_masks(photo_path.as_posix(), photo_path))):
            return None
        if len(mask_names) > 1:
            raise InputError(
                f"{photo_path} matches two masks, {mask_names[0]} and {mask_names[1]}. Rename one."
            )
        return read_mask(masks.files[mask_names[0]])
