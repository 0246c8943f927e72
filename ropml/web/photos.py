"""Locating and decoding the photographs and stored vessel maps of a catalogue."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from threading import main_thread
from typing import Any

import numpy as np

from ropml.cohort.decisions import ADDED_DIRECTORY
from ropml.cohort.store import get_image_path
from ropml.cohort.thumbnails import ThumbnailCache, encode_thumbnail
from ropml.deidentification import deidentify_photo
from ropml.errors import InputError
from ropml.images import compute_image_id, read_photo
from ropml.segmentation import Frame
from ropml.segmentation.mirroring import find_oriented_frame
from ropml.study import paths
from ropml.web.catalogue import ADDED_SOURCE, PREDICTED_SOURCE, STUDY_SOURCE, Catalogue


class StoredPhoto:
    """The files of the photograph `key` in `catalogue`."""

    def __init__(self, catalogue: Catalogue, key: str) -> None:
        self._catalogue, self._key = catalogue, key
        self.source = catalogue.details.at[key, "source"]
        directory = catalogue.directory
        self._directory = directory / ADDED_DIRECTORY if self.source == ADDED_SOURCE else directory

    def find_path(self) -> Path:
        """Return the photograph's file. Raise `InputError` if it is missing."""
        name = str(self._catalogue.details.at[self._key, "name"])
        if self.source == STUDY_SOURCE:
            candidates = [get_image_path(self._directory / paths.SOURCE, "photos", self._key)]
        elif self.source == ADDED_SOURCE:
            candidates = [get_image_path(self._directory, "photos", self._key)]
        else:  # `name` is relative to the working directory of `ropml predict`
            recorded_path = str(self._catalogue.locations.at[self._key, "path"])
            candidates = [Path(recorded_path)] if recorded_path else []
            candidates += [root / name for root in (*self._directory.parents, Path.cwd())]
        if path := next((path for path in candidates if path.is_file()), None):
            return path
        raise InputError(f"The photograph is no longer at {candidates[0]}.")

    def read_pixels(self) -> np.ndarray:
        """Return the photograph. Raise `InputError` unless it is the one that was graded."""
        photo = read_photo(path := self.find_path())
        if self.source == PREDICTED_SOURCE:
            expected_id = self._catalogue.locations.at[self._key, "id"]
            if expected_id and compute_image_id(photo) != expected_id:
                raise InputError(f"{path} is no longer the photograph that was graded.")
        return photo

    def read_thumbnail(self) -> bytes:
        """Return a small JPEG of the photograph. Raise `InputError` as `read_pixels` does."""
        if self.source == STUDY_SOURCE:
            return ThumbnailCache(self._directory / paths.PRIVATE).read_thumbnail(self.find_path())
        return encode_thumbnail(self.read_pixels())

    def find_verified_path(self) -> Path:
        """Return `find_path()`, after the check of `read_pixels`."""
        self.read_pixels()
        return self.find_path()

    def find_frame(self, row: Mapping[str, Any]) -> Frame | None:
        """Return the frame of the results in `row`."""
        photo = self.read_pixels()
        if self.source == PREDICTED_SOURCE:
            photo = deidentify_photo(photo).pixels
        return find_oriented_frame(photo, row.get("is_mirrored") == "yes")

    def read_vessel_map(self, row: Mapping[str, Any]) -> np.ndarray | None:
        """Return the uint8 map at the photograph's size, or None. `row` has its results."""
        if self.source != STUDY_SOURCE:
            path = self._find_result_file(row, "vessel_map")
            return read_photo(path)[..., 0] if path else None
        path = self._directory / paths.MAPS / f"{self._key}.png"
        frame = self.find_frame(row) if path.exists() else None
        return frame.to_photo(np.ascontiguousarray(read_photo(path)[..., 0])) if frame else None

    def _find_result_file(self, row: Mapping[str, Any], column: str) -> Path | None:
        """Return the file that `row[column]` names, if it exists inside the results' directory."""
        path = (self._directory / row.get(column, "")).resolve()
        return path if path.is_relative_to(self._directory.resolve()) and path.is_file() else None


def store_missing_thumbnails(catalogue: Catalogue) -> None:
    """Replace outdated thumbnails and add missing ones, until the main thread exits."""
    thumbnails = ThumbnailCache(catalogue.directory / paths.PRIVATE)
    study_keys = catalogue.details.index[catalogue.details["source"] == STUDY_SOURCE]
    with suppress(OSError):  # the study is read-only, or its disk is full
        thumbnails.remove_unused(catalogue.directory / paths.SOURCE)
        for key in set(study_keys.tolist()) - thumbnails.list_ids():
            if not main_thread().is_alive():
                return
            with suppress(InputError):  # reported when the page requests the photograph
                path = StoredPhoto(catalogue, key).find_path()
                thumbnails.add_thumbnail(path, read_photo(path))
