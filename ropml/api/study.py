"""A finished study's results and model, as one object."""

import os
import warnings
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import Any, cast

import numpy as np
import pandas as pd

from ropml.api.grading import PhotoGrader
from ropml.api.pseudonyms import find_photo_pseudonyms
from ropml.api.report_files import StoredFigure, list_figures, read_report_tables
from ropml.api.visits import complete_predictions, join_visits, read_fold_thresholds
from ropml.classifier.saved import ModelCard, read_model_card
from ropml.cohort.image_paths import list_image_paths
from ropml.cohort.store import get_image_path
from ropml.cohort.visit_sheet import VisitSheet, read_visit_sheet
from ropml.errors import InputError
from ropml.images import ImageSource, read_photo
from ropml.inference.eye_visits import select_visit_photos, summarize_visits
from ropml.parallel import map_in_threads
from ropml.segmentation.mirroring import FRAME_COLUMN
from ropml.study import paths
from ropml.study.protocol import read_predictions
from ropml.study.staleness import find_stale_reason
from ropml.study.tables import read_tables

PathArgument = str | os.PathLike[str]


class Study:
    """A finished study, from `ropml.load_study`. Each table is read on first use.

    Attributes:
        path: The study's directory, as an absolute path.
        card: The classifier's classes, thresholds and provenance.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._require_file(paths.MODEL_CARD)
        self.card: ModelCard = read_model_card(path / paths.CLASSIFIER)
        self._graders: dict[tuple[Path | None, bool], PhotoGrader] = {}
        self._grader_lock = Lock()

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Every result table, by name."""
        self._require_file(paths.EVALUATION / "evaluation.parquet")
        return read_tables(*(self.path / directory for directory in paths.RESULTS))

    @property
    def metrics(self) -> pd.DataFrame:
        """A row per `metric` and class `label`: `value`, and the 95% bounds `low` and `high`."""
        return self.tables["evaluation"]

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """A row per evaluated photograph, joined to its eye, visit, graders and kept columns.

        Each prediction is from a model that was not trained on the photograph's patient.
        """
        self._require_file(paths.EVALUATION / "predictions.parquet")
        self._require_file(paths.USABLE)
        predictions = read_predictions(self.path)
        # A kept column may have the name of a result, such as a clinician's `severity`.
        cohort = self._read_table(paths.COHORT).set_index("id").drop(columns=["patient", "label"])
        shadowed_columns = cohort.columns.intersection(self.tables["predictions"].columns)
        return predictions.join(cohort[shadowed_columns].add_suffix("_cohort"), on="id")

    @cached_property
    def cohort(self) -> pd.DataFrame:
        """A row per imported photograph. `problem` is why it is ungradable, or "" if it is not."""
        segmentations = self._read_table(paths.SEGMENTATION).drop(
            columns=["problem", FRAME_COLUMN], errors="ignore"
        )
        table = self._read_table(paths.COHORT).merge(
            segmentations, how="left", on="id", suffixes=("_cohort", "")
        )
        problems = self.tables["ungradable"].drop_duplicates("id").set_index("id")["problem"]
        return table.assign(problem=table["id"].map(problems.to_dict()).fillna("").astype(str))

    @cached_property
    def features(self) -> pd.DataFrame:
        """A row per gradable photograph: its `id` and its vessel measures."""
        features = self._read_table(paths.FEATURES).query("problem == ''")
        return features.drop(columns="problem").reset_index(drop=True)

    @cached_property
    def figures(self) -> dict[str, StoredFigure]:
        """The report's figures, by name."""
        self._require_file(paths.REPORT / "index.html")
        return list_figures(self.path / paths.REPORT)

    @cached_property
    def report_tables(self) -> dict[str, pd.DataFrame]:
        """The tables that the report displays, with its headings, by name."""
        self._require_file(paths.REPORT / "index.html")
        return read_report_tables(self.path / paths.REPORT)

    def get_photo_path(self, image_id: str) -> Path:
        """Return the path of the de-identified photograph whose `id` is `image_id`."""
        return get_image_path(self.path / paths.SOURCE, "photos", image_id)

    def find_stale_reason(self) -> str | None:
        """Return what changed in the data or settings after training, or None if nothing did."""
        return find_stale_reason(self.path)

    def load_grader(
        self,
        masks: PathArgument | None = None,
        rectangular_field: bool = False,
        allow_stale: bool = False,
    ) -> PhotoGrader:
        """Load the models, once for each `masks` and `rectangular_field`. See `predict`."""
        if not allow_stale and (reason := self.find_stale_reason()):
            raise InputError(
                f"The model in {self.path} is out of date: {reason}. Finish the study with "
                "`ropml run`, or pass allow_stale=True to use the model as it is."
            )
        key = (Path(masks).resolve() if masks else None, rectangular_field)
        with self._grader_lock:
            if key not in self._graders:
                self._graders[key] = PhotoGrader(self.path, *key)
            return self._graders[key]

    def predict(
        self,
        photos: ImageSource | Iterable[ImageSource],
        visits: PathArgument | pd.DataFrame | None = None,
        *,
        masks: PathArgument | None = None,
        allow_out_of_distribution: bool = False,
        rectangular_field: bool = False,
        allow_stale: bool = False,
        **sheet_options: Any,
    ) -> pd.DataFrame:
        """Grade new photographs as `ropml predict` does, without writing a file.

        Args:
            photos: A file, a directory or an RGB array, or several of them.
            visits: A sheet of image, patient, eye and visit, or its table, to join to the results.
            masks: The directory of vessel masks, if the study was trained on masks.
            allow_out_of_distribution: Whether to grade photographs unlike the training set.
            rectangular_field: Whether the camera's images show no round rim.
            allow_stale: Whether to use a model whose data or settings changed after training.
            **sheet_options: The command's options for reading `visits`, such as
                `patient_column="MRN"` or `keep=["camera"]`.

        Returns:
            A row per photograph, in the order given, with the columns of predictions.csv. One that
            is ungradable or unreadable has a `problem` and no `predicted` class.

        Raises:
            InputError: If the model is out of date, or `visits` is invalid or ambiguous.
        """
        sources = _list_sources(photos)
        sheet, pseudonyms = _read_visits(visits, sources, sheet_options), {}
        if sheet:
            pseudonyms = find_photo_pseudonyms(self.path, sheet)
        grader = self.load_grader(masks, rectangular_field, allow_stale)

        def grade_source(index: int) -> dict[str, Any]:
            if isinstance(source := sources[index], Path):
                pseudonym = pseudonyms.get(str(source))
                return grader.grade_photo(source, pseudonym, allow_out_of_distribution).row
            return grader.grade_pixels(
                read_photo(source), f"photos[{index}]", None, None, allow_out_of_distribution
            ).row

        table = grader.build_table(map_in_threads(grade_source, range(len(sources)), "Predicting"))
        return join_visits(table, sheet) if sheet else table

    def summarize_visits(self, predictions: pd.DataFrame) -> pd.DataFrame:
        """Grade each eye at each visit, and flag rises in severity, as eye_visits.csv does.

        Args:
            predictions: A result of `predict` with `visits`, or several of them concatenated, or
                the attribute `predictions` if the cohort has eyes and visits. Out-of-fold
                predictions are flagged at their own fold's thresholds.

        Raises:
            InputError: If `predictions` lacks a column, or comes from several models.
        """
        table = complete_predictions(predictions)
        thresholds = read_fold_thresholds(self.path, table)
        return summarize_visits(select_visit_photos(table), self.card, thresholds)

    def __repr__(self) -> str:
        return f"Study({str(self.path)!r})"

    def _repr_html_(self) -> str:
        from ropml.views.notebook_summary import format_notebook_summary

        has_results = (self.path / paths.EVALUATION).exists()
        return format_notebook_summary(
            self.path.name, self.card, self.tables if has_results else {}, self.find_stale_reason()
        )

    def _read_table(self, relative_path: Path) -> pd.DataFrame:
        self._require_file(relative_path)
        return pd.read_parquet(self.path / relative_path)

    def _require_file(self, relative_path: Path) -> None:
        if not (self.path / relative_path).exists():
            raise InputError(
                f"{self.path} is not a finished study: {relative_path} is missing. Name the "
                "directory in which `ropml run` or `dvc pull` finished."
            )


def load_study(path: PathArgument = ".") -> Study:
    """Open a finished study. Its models are loaded only when a prediction needs them.

    Args:
        path: The directory in which `ropml run` or `dvc pull` finished. A directory with only the
            study's `model` directory is enough for `Study.predict`.

    Returns:
        The study's metrics, tables, figures and model. A notebook displays it as a summary.

    Raises:
        InputError: If `path` has no trained model.

    Examples:
        >>> study = load_study("my-study")
        >>> study.metrics.query("metric == 'auc'")["label"].tolist()
        ['normal', 'pre-plus', 'plus']
    """
    return Study(Path(path).expanduser().resolve())


def _read_visits(
    visits: PathArgument | pd.DataFrame | None,
    sources: list[Path | np.ndarray],
    options: dict[str, Any],
) -> VisitSheet | None:
    if visits is None:
        if options:
            raise InputError(f"{next(iter(options))} is an option of a sheet, but visits is None.")
        return None
    photo_paths = [source for source in sources if isinstance(source, Path)]
    if len(photo_paths) < len(sources):
        raise InputError("visits names files, so photos must be paths and not arrays.")
    source = visits if isinstance(visits, pd.DataFrame) else Path(visits).expanduser()
    sheet = read_visit_sheet(source, photo_paths, **options)
    if rows := sheet.unmatched_rows:
        message = f"{len(rows)} row(s) of visits match no photograph, such as {rows[0]}."
        warnings.warn(message, stacklevel=3)
    return sheet


def _list_sources(photos: ImageSource | Iterable[ImageSource]) -> list[Path | np.ndarray]:
    """Return each photograph's path or pixels, with directories expanded."""
    is_one_array = isinstance(photos, np.ndarray) and photos.dtype.kind in "uif" and photos.ndim < 4
    if isinstance(photos, pd.DataFrame):
        raise InputError("photos must be paths or arrays, received a DataFrame. Pass its column.")
    is_single = is_one_array or isinstance(photos, str) or not isinstance(photos, Iterable)
    items: list[Any] = [photos] if is_single else list(cast(Iterable[Any], photos))
    sources: list[Path | np.ndarray] = []
    for item in items:
        if isinstance(item, str | os.PathLike):
            sources += list_image_paths([Path(item).expanduser()])
        else:
            sources.append(np.asarray(item))
    if not sources:
        raise InputError("photos is empty. Pass at least one photograph.")
    return sources
