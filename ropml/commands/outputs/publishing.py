"""Staging results, then moving them to their path. Earlier results are renamed, never deleted."""

import filecmp
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from ropml.commands.outputs.versioning import (
    check_not_pipeline_path,
    check_untracked,
    create_ignored_directory,
    exclude_from_git,
)
from ropml.errors import InputError
from ropml.files import TEMPORARY_PREFIX

SIGNATURE_BYTES = 1 << 16
LOCK_NAME = ".ropml.lock"
INDEX_NAME = "index.html"


def check_replaceable(path: Path, option: str, signature: bytes) -> None:
    """Reject an existing file unless it is empty or ropml wrote it.

    Args:
        path: The file that a command is about to write.
        option: The command-line option that named it, for the error message.
        signature: A regular expression that matches the start of each such file of ropml's.
    """
    if os.path.lexists(path) and not has_signature(path, signature):
        raise _make_conflict_error(path, option)


def has_signature(path: Path, signature: bytes) -> bool:
    """Return whether `path` is a file that is empty, or whose start matches `signature`."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(SIGNATURE_BYTES)
    return not head or bool(re.match(signature, head, re.DOTALL))


def check_output_file(path: Path, option: str, signature: bytes, *, is_private: bool) -> None:
    """Validate a destination before any slow work. A private file may hold patient ids."""
    check_not_pipeline_path(path)
    check_replaceable(path, option, signature)
    if is_private:
        check_untracked(path)


@contextmanager
def stage_directory(output_path: Path) -> Iterator[Path]:
    """Yield a temporary directory near `output_path`, which git ignores even after a kill."""
    output_path = output_path.resolve()
    parent = next(path for path in (output_path, *output_path.parents) if path.is_dir())
    with TemporaryDirectory(prefix=TEMPORARY_PREFIX, dir=parent) as temporary_directory:
        Path(temporary_directory, ".gitignore").write_text("*\n", encoding="utf-8")
        (staging_directory := Path(temporary_directory, "staged")).mkdir()
        yield staging_directory


@contextmanager
def lock_output_directory(output_directory: Path) -> Iterator[None]:
    """Create `output_directory` if needed, and keep other commands from publishing to it."""
    from filelock import FileLock

    create_ignored_directory(output_directory)
    exclude_from_git(output_directory, [LOCK_NAME])
    with FileLock(output_directory / LOCK_NAME):
        yield


@contextmanager
def publish_file(path: Path, *, is_private: bool) -> Iterator[Path]:
    """Yield a temporary path that becomes `path`, which `check_output_file` has accepted."""
    with stage_directory(path) as staging_directory:
        yield (staged_path := staging_directory / path.name)
        backup_path = _find_unused_path(path.parent, f"{path.stem}.", path.suffix)
        is_changed = path.exists() and path.stat().st_size and not is_identical(staged_path, path)
        if is_private:
            exclude_from_git(path.parent, [path.name, *([backup_path.name] if is_changed else [])])
        if is_changed:
            path.rename(backup_path)
            click.echo(f"The earlier {path.name} is now {backup_path}.")
        move_file(staged_path, path)


@contextmanager
def publish_report(output_directory: Path, signature: bytes) -> Iterator[Path]:
    """Yield a temporary directory for an index.html and its files, then publish them together.

    `signature` identifies an earlier index.html, as in `check_replaceable`.
    """
    index_path = output_directory / INDEX_NAME
    check_output_file(index_path, "--out", signature, is_private=True)
    with stage_directory(output_directory) as staging_directory:
        yield staging_directory
        # The index comes first, so that an interrupted move leaves a recognisable report.
        names = [INDEX_NAME] + [
            path.relative_to(staging_directory).as_posix()
            for path in sorted(staging_directory.rglob("*"))
            if path.is_file() and path != staging_directory / INDEX_NAME
        ]
        with lock_output_directory(output_directory):
            existing = [name for name in names if os.path.lexists(output_directory / name)]
            if not all(
                is_identical(staging_directory / name, output_directory / name) for name in existing
            ):
                _archive_report(output_directory, existing)
            exclude_from_git(output_directory, names)
            for name in names:
                move_file(staging_directory / name, output_directory / name)


def is_identical(first_path: Path, second_path: Path) -> bool:
    are_files = first_path.is_file() and second_path.is_file()
    return are_files and filecmp.cmp(first_path, second_path, shallow=False)


def move_file(source_path: Path, target_path: Path) -> None:
    target_path.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(source_path, target_path)


def _archive_report(output_directory: Path, names: list[str]) -> None:
    if INDEX_NAME not in names:
        raise _make_conflict_error(output_directory / names[0], "--out")
    archive_directory = _find_unused_path(output_directory)
    exclude_from_git(output_directory, [archive_directory.name])
    for name in reversed(names):
        move_file(output_directory / name, archive_directory / name)
    click.echo(f"The earlier report is now in {archive_directory}.")


def _find_unused_path(directory: Path, prefix: str = "", suffix: str = "") -> Path:
    paths = (directory / f"{prefix}previous-{number}{suffix}" for number in count(1))
    return next(path for path in paths if not os.path.lexists(path))


def _make_conflict_error(path: Path, option: str) -> InputError:
    return InputError(
        f"{path} exists and is not replaced: this command did not write it, or its header or "
        f"separators have changed since. Move it, or choose another {option}."
    )
