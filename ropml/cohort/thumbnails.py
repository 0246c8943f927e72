"""JPEG thumbnails of a study's copies, so that a gallery decodes no whole photograph."""

from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np

from ropml.files import write_atomically
from ropml.images import read_photo

THUMBNAIL_SIZE = 320  # pixels, of the longer side
JPEG_QUALITY = 85


def encode_thumbnail(photo: np.ndarray) -> bytes:
    """Return a JPEG of `photo` whose longer side is at most `THUMBNAIL_SIZE`."""
    scale = min(1.0, THUMBNAIL_SIZE / max(photo.shape[:2]))
    size = [max(1, round(length * scale)) for length in photo.shape[1::-1]]
    if scale < 0.5:  # averaging is fast only for a factor of 2
        photo = cv2.resize(photo, [2 * length for length in size])
    thumbnail = cv2.cvtColor(
        cv2.resize(photo, size, interpolation=cv2.INTER_AREA), cv2.COLOR_RGB2BGR
    )
    return cv2.imencode(".jpg", thumbnail, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1].tobytes()


class ThumbnailCache:
    """The thumbnails in a study's `private_directory`. They can be deleted at any time.

    A thumbnail's name has its copy's id and file size, so that a replaced copy gets a new one.
    Modification times would not do, since DVC changes them.
    """

    def __init__(self, private_directory: Path) -> None:
        self._directory = private_directory / "thumbnails"

    def add_thumbnail(self, photo_path: Path, pixels: np.ndarray) -> None:
        """Store the thumbnail of the copy at `photo_path`, which decodes to `pixels`."""
        self._directory.parent.mkdir(mode=0o700, exist_ok=True)
        with write_atomically(self.get_path(photo_path)) as temporary_path:
            temporary_path.write_bytes(encode_thumbnail(pixels))

    def read_thumbnail(self, photo_path: Path) -> bytes:
        """Return the stored thumbnail of the copy at `photo_path`, or else compute it."""
        with suppress(OSError):
            return self.get_path(photo_path).read_bytes()
        return encode_thumbnail(read_photo(photo_path))

    def list_ids(self) -> set[str]:
        """Return the image ids that have a thumbnail."""
        return {path.name.partition("-")[0] for path in self._directory.glob("*.jpg")}

    def remove_unused(self, source_directory: Path) -> None:
        """Delete the thumbnails of copies that are not, or no longer, in `source_directory`."""
        photo_paths = source_directory.glob("photos/*.png")
        for path in set(self._directory.glob("*.jpg")) - set(map(self.get_path, photo_paths)):
            path.unlink(missing_ok=True)

    def get_path(self, photo_path: Path) -> Path:
        return self._directory / f"{photo_path.stem}-{photo_path.stat().st_size}.jpg"
