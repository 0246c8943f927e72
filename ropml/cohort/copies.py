"""Writing the de-identified copies of a cohort's photographs and masks."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Lock

import numpy as np

from ropml.cohort.store import ImportedCohort, get_image_path
from ropml.cohort.thumbnails import ThumbnailCache
from ropml.deidentification import VERSION as DEIDENTIFICATION_VERSION
from ropml.deidentification import DeidentifiedPhoto, deidentify_photo
from ropml.errors import InputError
from ropml.files import write_atomically
from ropml.images import compute_image_id, read_mask, read_photo, write_png
from ropml.images.mirroring import needs_mirroring

STAGING_NAME = "staging"


class CopyWriter:
    """Writes the copies that `directory` lacks. Its methods may run in several threads.

    A copy is staged while the scan has the photograph in memory, which saves a second decoding.
    It enters `directory` only once the audit has accepted the photograph.

    Args:
        directory: The imported cohort's directory.
        private_directory: Receives the staged copies and the thumbnails.
        previous: The cohort in `directory`, if there is one.
        mirror_equivariant: As for `deidentify_photo`.
    """

    def __init__(
        self,
        directory: Path,
        private_directory: Path,
        previous: ImportedCohort | None,
        mirror_equivariant: bool,
    ) -> None:
        self._directory, self._mirror_equivariant = directory, mirror_equivariant
        self._staging_directory = private_directory / STAGING_NAME
        self._thumbnails = ThumbnailCache(private_directory)
        self._previous_masks = previous.masks if previous else {}
        self._can_reuse_copies = (
            previous is not None
            and previous.deidentification_version == DEIDENTIFICATION_VERSION
            and previous.mirror_equivariant == mirror_equivariant
        )
        self._staged_ids: set[str] = set()
        self._lock = Lock()

    def is_current(self, image_id: str, mask_id: str | None = None) -> bool:
        """Whether the stored copy is reusable. `mask_id` is the pixel hash of the user's mask."""
        if mask_id and not (
            self._previous_masks.get(image_id) == mask_id
            and get_image_path(self._directory, "masks", image_id).exists()
        ):
            return False
        return self._can_reuse_copies and self._get_photo_path(image_id).exists()

    def stage_photo(
        self,
        image_id: str,
        photo: np.ndarray,
        text_mask: np.ndarray,
        deidentified: DeidentifiedPhoto | None,
    ) -> None:
        """Prepare a copy for `publish_photo`.

        `deidentified` is `deidentify_photo(photo, text_mask)`, if the caller already has it.
        """
        with self._lock:  # two files can have one id
            if image_id in self._staged_ids or self.is_current(image_id):
                return
            self._staged_ids.add(image_id)
        if deidentified is None or (self._mirror_equivariant and needs_mirroring(photo)):
            deidentified = deidentify_photo(photo, text_mask, self._mirror_equivariant)
        self._write_files(self._staging_directory, image_id, deidentified, None)

    def publish_photo(
        self, image_id: str, path: str, has_text: bool, mask_path: str | None
    ) -> None:
        """Move the staged copy into the cohort, or else copy the original at `path`.

        Raises:
            InputError: The file at `path` no longer has the id `image_id`.
        """
        if image_id in self._staged_ids:
            staged_path = get_image_path(self._staging_directory, "photos", image_id)
            with write_atomically(self._get_photo_path(image_id)) as temporary_path:
                shutil.move(staged_path, temporary_path)  # `data` may be on another file system
            return
        photo = read_photo(path)
        if compute_image_id(photo) != image_id:
            raise InputError(f"{path} changed during the import. Run it again.")
        # The scan has searched for text already.
        text_mask = None if has_text else np.zeros(photo.shape[:2], bool)
        deidentified = deidentify_photo(photo, text_mask, self._mirror_equivariant)
        self._write_files(self._directory, image_id, deidentified, mask_path)

    def _get_photo_path(self, image_id: str) -> Path:
        return get_image_path(self._directory, "photos", image_id)

    def _write_files(
        self, directory: Path, image_id: str, deidentified: DeidentifiedPhoto, mask_path: str | None
    ) -> None:
        write_copy(directory, image_id, deidentified, mask_path)
        photo_path = get_image_path(directory, "photos", image_id)
        self._thumbnails.add_thumbnail(photo_path, deidentified.pixels)


@contextmanager
def remove_unused_files(directory: Path, private_directory: Path) -> Iterator[None]:
    """On exit, also after an error, delete staged copies and thumbnails that `directory` lacks."""
    try:
        yield
    finally:
        shutil.rmtree(private_directory / STAGING_NAME, ignore_errors=True)
        ThumbnailCache(private_directory).remove_unused(directory)


def write_copy(
    directory: Path, image_id: str, photo: DeidentifiedPhoto, mask_path: str | Path | None
) -> None:
    """Write `photo`, and the cleaned mask from `mask_path`, to the cohort in `directory`."""
    # The mask is written first: once the photograph is replaced, its text can't be located again.
    if mask_path:
        mask = photo.clean_mask(read_mask(mask_path))
        write_png(get_image_path(directory, "masks", image_id), mask)
    write_png(get_image_path(directory, "photos", image_id), photo.pixels)
