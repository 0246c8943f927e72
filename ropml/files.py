"""Atomic file writes, checksums, and CSV files that are safe from formula injection."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

TEMPORARY_PREFIX = ".draft-"
# Text that a spreadsheet would evaluate. Leading apostrophes match too, so escaping is reversible.
FORMULA_PATTERN = re.compile(r"'*(?!-\d+(\.\d+)?\Z)\s*[=+\-@]")


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the directory and suffix of `path`; on success, rename it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f"{TEMPORARY_PREFIX}{os.getpid()}-{path.name}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def compute_checksum(path: Path) -> str:
    """Return the SHA-256 of the file at `path`, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_csv(table: "pd.DataFrame", path: Path) -> None:
    """Write `format_csv(table)` to `path` atomically, in UTF-8."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(format_csv(table).encode(errors="backslashreplace"))


def format_csv(table: "pd.DataFrame") -> str:
    """Return `table` as CSV without its index, with an apostrophe before each formula."""

    def escape_cell(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and FORMULA_PATTERN.match(cell) else cell

    escaped_table = table.rename(columns=escape_cell)
    for column in escaped_table.select_dtypes(exclude=["number", "bool"]):
        escaped_table[column] = escaped_table[column].map(escape_cell)
    return escaped_table.to_csv(index=False, lineterminator="\r\n")


def read_csv(path: Path) -> "pd.DataFrame":
    """Read a file from `write_csv` with every cell as a string, which preserves "NA" and "007"."""
    import pandas as pd

    table = pd.read_csv(path, dtype=str, na_filter=False, skip_blank_lines=False)
    for column in table:
        if table[column].str.startswith("'").any():  # matching each cell is slow
            table[column] = table[column].map(unescape_cell)
    return table.rename(columns=unescape_cell)


def unescape_cell(cell: str) -> str:
    """Remove the apostrophe that `format_csv` puts before a formula."""
    return cell.removeprefix("'") if FORMULA_PATTERN.match(cell) else cell
