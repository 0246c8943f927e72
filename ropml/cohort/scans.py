"""Decoding of each image file for its id and size, cached until the file changes."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ropml.cohort.near_duplicates import SignatureStore
from ropml.cohort.origin import is_semi_synthetic_photo
from ropml.deidentification import VERSION as DEIDENTIFICATION_VERSION
from ropml.deidentification import DeidentifiedPhoto, deidentify_photo, find_text_mask
from ropml.errors import InputError
from ropml.files import write_atomically
from ropml.images import compute_image_id, read_laterality, read_mask, read_photo
from ropml.parallel import map_in_threads

# Increment the first number whenever some file is decoded to other pixels.
FORMAT = f"3.{DEIDENTIFICATION_VERSION}"

PhotoCallback = Callable[[str, np.ndarray, np.ndarray, DeidentifiedPhoto | None], None]


class Scan(NamedTuple):
    id: str = ""
    size: str = ""
    problem: str = ""  # why the file can't be read
    eye: str = ""  # from a DICOM header
    has_text: bool = False  # over the retina
    text_problem: str = ""  # why the text can't be removed
    is_semi_synthetic: bool = False


class Scanner:
    """Scans image files.

    Args:
        cache_path: The file in which results persist between processes.
        on_photo: Receives the id, pixels and text mask of each usable photograph that is decoded,
            and the result of `deidentify_photo` if the scan needed it, in a worker thread.
    """

    def __init__(
        self,
        cache_path: Path | None = None,
        on_photo: PhotoCallback | None = None,
    ) -> None:
        self._cache_path, self._on_photo = cache_path, on_photo
        self._cached_scans: dict[str, list[Any]] = {}
        self._current_scans: dict[str, list[Any]] = {}
        self.signatures = SignatureStore(cache_path.parent if cache_path else None)
        if cache_path and cache_path.exists():
            self._cached_scans = json.loads(cache_path.read_bytes()).get(FORMAT, {})

    def scan_photos(self, paths: Iterable[str]) -> dict[str, Scan]:
        return self._scan_files(paths, self._scan_photo, "photographs")

    def scan_masks(self, paths: Iterable[str]) -> dict[str, Scan]:
        return self._scan_files(paths, _scan_mask, "masks")

    def _scan_photo(self, path: str) -> Scan:
        photo = read_photo(path)
        if photo.max() == 0 or photo.min() == 255:
            return Scan(problem="is blank.")
        size = f"{photo.shape[1]}×{photo.shape[0]}"
        scan = Scan(
            compute_image_id(photo),
            size,
            eye=read_laterality(Path(path)),
            is_semi_synthetic=is_semi_synthetic_photo(Path(path)),
        )
        # Without text, the surround is removed only when the photograph is copied.
        clean_pixels, result = photo, None
        if (text_mask := find_text_mask(photo)).any():
            result = deidentify_photo(photo, text_mask)
            scan = scan._replace(has_text=result.has_text, text_problem=result.problem)
            clean_pixels, text_mask = result.pixels, text_mask & result.has_text
        self.signatures.add_photo(scan.id, clean_pixels)
        if self._on_photo and not scan.text_problem:
            self._on_photo(scan.id, photo, text_mask, result)
        return scan

    def _scan_files(
        self, paths: Iterable[str], scan_file: Callable[[str], Scan], kind: str
    ) -> dict[str, Scan]:
        def try_scan(path: str) -> Scan:
            try:
                return scan_file(path)
            except InputError as error:
                return Scan(problem=str(error).removeprefix(f"{path} "))

        cache_keys = {path: f"{kind} {_get_cache_key(path)}" for path in paths}
        uncached_paths = [
            path for path, cache_key in cache_keys.items() if cache_key not in self._cached_scans
        ]
        scans = dict(
            zip(
                uncached_paths,
                map_in_threads(try_scan, uncached_paths, f"Reading {kind}"),
                strict=True,
            )
        )
        for path, cache_key in cache_keys.items():
            scan = scans[path] = scans.get(path) or Scan(*self._cached_scans[cache_key])
            if not scan.problem:  # a failure may be a transient network error, so it is not cached
                self._current_scans[cache_key] = list(scan)
        return scans

    def save_cache(self) -> None:
        if self._cache_path and self._current_scans != self._cached_scans:
            with write_atomically(self._cache_path) as temporary_path:
                temporary_path.write_text(json.dumps({FORMAT: self._current_scans}))


def _get_cache_key(path: str) -> str:
    try:
        stat = Path(path).stat()
    except OSError:
        return path
    return f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns} {stat.st_ino} {path}"


def _scan_mask(path: str) -> Scan:
    mask = read_mask(path)
    if (mask > 0.5).mean() > 0.5:
        return Scan(problem="is mostly white. Vessels must be light on black.")
    return Scan(compute_image_id(mask), f"{mask.shape[1]}×{mask.shape[0]}")
