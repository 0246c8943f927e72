"""The figures and tables that a study's report stored."""

import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from ropml.errors import InputError
from ropml.files import read_csv
from ropml.study.tables import read_sidecar

MANIFEST_NAME = "manifest.json"


@dataclass(frozen=True)
class StoredFigure:
    """One figure of the report. A notebook displays it.

    Attributes:
        caption: Its caption in the report, or "" in a report from ropml 0.1.0.
        paths: Its files by format: "png", "svg" and "pdf". A report from 0.1.0 has only "png".
    """

    caption: str
    paths: Mapping[str, Path]

    def save(self, path: Path | str) -> None:
        """Copy the figure to `path`, in the format that its suffix names."""
        if (file_format := Path(path).suffix.removeprefix(".").lower()) not in self.paths:
            raise InputError(
                f"path must end in .{' or .'.join(self.paths)}, received {str(path)!r}."
            )
        shutil.copyfile(self.paths[file_format], path)

    def _repr_png_(self) -> bytes:
        return self.paths["png"].read_bytes()


def list_figures(report_directory: Path) -> dict[str, StoredFigure]:
    """Return the figures of the report in `report_directory`, by name."""
    if not (manifest_path := report_directory / MANIFEST_NAME).exists():
        png_paths = sorted(report_directory.glob("figures/*.png"))
        return {path.stem: StoredFigure("", {"png": path}) for path in png_paths}
    return {
        name: StoredFigure(
            entry["caption"],
            {file_format: report_directory / file for file_format, file in entry["files"].items()},
        )
        for name, entry in read_sidecar(manifest_path)["figures"].items()
    }


def read_report_tables(report_directory: Path) -> dict[str, pd.DataFrame]:
    """Return the tables that the report displays, by name. A report from 0.1.0 stores none."""
    if not (manifest_path := report_directory / MANIFEST_NAME).exists():
        return {}
    return {
        name: _parse_numbers(read_csv(report_directory / entry["files"]["csv"]))
        for name, entry in read_sidecar(manifest_path)["tables"].items()
    }


def _parse_numbers(table: pd.DataFrame) -> pd.DataFrame:
    """The first column names the rows, and stays text, as do image ids and codes such as 007."""
    for column in table.columns[1:]:
        cells = table[column]
        if not cells.str.fullmatch(r"0\d+|[0-9a-f]{16}").any():
            with suppress(ValueError):
                table[column] = pd.to_numeric(cells)
    return table
