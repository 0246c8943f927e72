"""Expanding the files and directories that a user names into a list of images."""

from collections.abc import Iterable
from pathlib import Path

from ropml.cohort.image_directory import ImageDirectory
from ropml.errors import InputError


def list_image_paths(input_paths: Iterable[Path]) -> list[Path]:
    """Return `input_paths` with each directory replaced by the images under it."""
    return [
        image_path
        for path in input_paths
        for image_path in (_list_directory_images(path) if path.is_dir() else [path])
    ]


def _list_directory_images(path: Path) -> list[Path]:
    directory = ImageDirectory(path, "PHOTO")
    if not directory.photographs:
        raise InputError(f"The directory {path} contains no images.")
    return [Path(directory.files[name]) for name in directory.photographs]
