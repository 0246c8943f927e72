"""One reviewer's view of a catalogue. Every value of the model leaves through this module."""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Any

import pandas as pd

from ropml.api.prediction_table import is_prediction_directory
from ropml.cohort.decisions import ADDED_DIRECTORY, DecisionStore, select_current_decisions
from ropml.errors import InputError
from ropml.images import compute_image_id, read_photo
from ropml.images.png import encode_png
from ropml.web.catalogue import (
    ADDED_SOURCE,
    PREDICTED_SOURCE,
    Catalogue,
    read_prediction_catalogue,
)
from ropml.web.gallery import Gallery, GalleryQuery
from ropml.web.grading import GradingService
from ropml.web.photos import StoredPhoto, store_missing_thumbnails
from ropml.web.uploads import describe_problem, store_graded_photo

CACHED_THUMBNAIL_COUNT = 4000  # about 15 kB each
PRELOADED_THUMBNAIL_COUNT = 32
CARD_COLUMNS = (
    *("name", "grade", "review", "review_grade", "predicted", "severity", "problem", "warning"),
    *("is_error", "has_disagreement", "is_likely_error"),
)


class Review:
    """The gallery, photographs and decisions that one reviewer sees.

    Args:
        catalogue: The photographs. If it has no results, the review is blind.
        reviewer: The name stored with each decision.
        service: The study's models, or None to use only stored results.
    """

    def __init__(
        self, catalogue: Catalogue, reviewer: str, service: GradingService | None = None
    ) -> None:
        self.is_blind = catalogue.results.columns.empty
        self.service = None if self.is_blind else service
        self.store = DecisionStore(catalogue.directory, reviewer, self.is_blind)
        self._catalogue, self._lock = catalogue, Lock()
        self._added_directory = catalogue.directory / ADDED_DIRECTORY
        self._load_gallery()
        self.render_thumbnail = lru_cache(CACHED_THUMBNAIL_COUNT)(self._render_thumbnail)

    def describe_review(self) -> dict[str, Any]:
        """Return what the page needs before its first query."""
        catalogue = self.gallery.catalogue
        return {
            "title": catalogue.directory.name,
            "reviewer": self.store.reviewer,
            "is_blind": self.is_blind,
            "has_model": self.service is not None,
            "classes": list(catalogue.classes),
            "notices": list(catalogue.notices),
            "columns": list(self.gallery.columns.values()),
            "photo_count": len(self.gallery),
            "default_query": self._build_default_query().model_dump(),
        }

    def preload_thumbnails(self) -> None:
        """Cache the first screen's thumbnails, then store those that the study lacks."""
        for key in self.select_keys(self._build_default_query())[:PRELOADED_THUMBNAIL_COUNT]:
            with suppress(InputError):  # reported when the page requests it
                self.render_thumbnail(key)
        store_missing_thumbnails(self._catalogue)

    def select_keys(self, query: GalleryQuery) -> list[str]:
        """Return the keys of the photographs that match `query`, in its order."""
        self._refresh_decisions()
        return self.gallery.select_keys(query)

    def list_cards(self, keys: list[str], sort_column: str | None) -> list[dict[str, Any]]:
        """Return the gallery's values for `keys`, with that of `sort_column`."""
        self._reveal_results(keys)
        self._refresh_decisions()
        names = [name for name in (*CARD_COLUMNS, sort_column) if name in self.gallery.columns]
        return self.gallery.get_rows(keys, list(dict.fromkeys(filter(None, names))))

    def get_row(self, key: str) -> dict[str, Any]:
        """Return all defined values of one photograph."""
        self._reveal_results([key])
        return self.gallery.get_rows([key])[0]

    def list_decisions(self, key: str) -> list[dict[str, Any]]:
        """Return the visible decisions on one photograph that are not undone, oldest first."""
        decisions = self._read_decisions(key)
        decisions = decisions[decisions["undone_at"].isna()].drop(columns="undone_at")
        is_author = [
            name.casefold() == self.store.reviewer.casefold() for name in decisions["reviewer"]
        ]
        return decisions.assign(is_author=is_author).to_dict("records")

    def add_decision(self, key: str, label: str, note: str, previous_id: int | None) -> int:
        """Store a grade, and return the decision's id. See `DecisionStore.add_decision`."""
        self._check_keys([key])
        if label not in (classes := self._catalogue.classes):
            raise InputError(f"label must be one of {', '.join(classes)}, received {label!r}.")
        sheet_label = str(self.gallery.catalogue.details.at[key, "grade"])
        return self.store.add_decision(key, sheet_label, label, note, previous_id)

    def export_decisions(self) -> pd.DataFrame:
        """Return the visible decisions with each file's name. `is_current` marks the latest."""
        decisions = self._read_decisions()
        decisions.insert(0, "image", decisions["id"].map(self.gallery.catalogue.details["name"]))
        is_current = decisions.index.isin(select_current_decisions(decisions).index)
        return decisions.assign(is_current=is_current)

    def get_photo(self, key: str) -> StoredPhoto:
        self._check_keys([key])
        return StoredPhoto(self.gallery.catalogue, key)

    def render_photo(self, key: str) -> bytes:
        """Return the photograph as a PNG, at full resolution."""
        photo = self.get_photo(key)
        if photo.source == PREDICTED_SOURCE:
            return encode_png(photo.read_pixels())
        return photo.find_path().read_bytes()

    def get_service(self) -> GradingService:
        if self.service is None:
            raise InputError("This needs the model. Start `ropml review` with --study.")
        return self.service

    def add_photo(
        self, content: bytes, file_name: str, allow_out_of_distribution: bool
    ) -> dict[str, Any]:
        """Grade and store an uploaded file. Return its `card`, and whether it `is_new`.

        A photograph that is already in the catalogue keeps its prediction, which for a study's
        photograph is from a model that was not trained on it.

        Raises:
            InputError: The photograph is refused. The message is the reason.
        """
        service, photo = self.get_service(), read_photo(content)
        # A study's own copy has other pixels than the original, but is named by its id.
        keys = compute_image_id(photo), Path(file_name).stem
        if not (key := next((key for key in keys if key in self.gallery), None)):
            graded = service.grade_new_photo(photo, file_name, allow_out_of_distribution)
            if problem := graded.row["problem"]:
                raise InputError(describe_problem(problem))
            store_graded_photo(self._added_directory, graded, service.grader)
            self._load_gallery()
        return {"card": self.list_cards([key or keys[0]], None)[0], "is_new": key is None}

    def _build_default_query(self) -> GalleryQuery:
        sort_column = "severity" if "severity" in self.gallery.columns else None
        return GalleryQuery(sort=sort_column, descending=True)

    def _read_decisions(self, key: str | None = None) -> pd.DataFrame:
        """`saw_model` depends on the order of an unblinded gallery, so a blind review omits it."""
        decisions = self.store.read_decisions(key)
        return decisions.drop(columns="saw_model") if self.is_blind else decisions

    def _load_gallery(self) -> None:
        with self._lock:
            catalogue = self._catalogue
            if not self.is_blind and is_prediction_directory(self._added_directory):
                added = read_prediction_catalogue(self._added_directory, ADDED_SOURCE)
                catalogue = catalogue.add_photos(added)
            self.gallery, self._revision = Gallery(catalogue), 0

    def _refresh_decisions(self) -> None:
        """Another tab or process may have changed them."""
        with self._lock:
            if (revision := self.store.read_revision()) != self._revision:
                decisions = select_current_decisions(self.store.read_decisions())
                self.gallery.set_review_grades(decisions.set_index("id")["label"])
                self._revision = revision

    def _reveal_results(self, keys: list[str]) -> None:
        """Record the exposure before any result is sent, so that a kill cannot lose it."""
        self._check_keys(keys)
        if not self.is_blind:
            self.store.record_exposures(keys)

    def _check_keys(self, keys: list[str]) -> None:
        for key in keys:
            if key not in self.gallery:
                raise InputError(f"There is no photograph {key!r}. Reload the page.")

    def _render_thumbnail(self, key: str) -> bytes:
        return self.get_photo(key).read_thumbnail()
