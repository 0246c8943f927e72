"""An output directory with files for each photograph and a table, to which every run adds."""

import csv
import io
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ropml.commands.outputs.publishing import (
    check_output_file,
    is_identical,
    lock_output_directory,
    move_file,
    stage_directory,
)
from ropml.commands.outputs.versioning import exclude_from_git
from ropml.errors import UNREADABLE, InputError
from ropml.files import format_csv, unescape_cell
from ropml.parallel import map_in_threads

if TYPE_CHECKING:
    import pandas as pd

Row = dict[str, Any]
# Takes a photograph and, by column, the paths at which it may write files. Returns other columns:
# for an unreadable photograph, the `problem` UNREADABLE and a message as `error`.
PhotoProcessor = Callable[[Path, Mapping[str, Path]], Row]


@dataclass(frozen=True)
class ResultDirectory:
    """Adds results to `path` without replacing a file, other than by extending the table.

    Attributes:
        path: The output directory.
        table_name: The CSV file in it, with a row for each result.
        leading_columns: The start of that file's header, by which it is recognised.
        file_templates: For each column that names a file, its path with {} for the result's name.
            Every readable photograph gets the first; the others are optional.
        reserved_files: Files of the directory's own, whose names no result gets in any letter case.
        annotation_columns: Columns that describe a photograph, whatever its files. A result with
            new values in them gets a new row.
    """

    path: Path
    table_name: str
    leading_columns: Sequence[str]
    file_templates: Mapping[str, str]
    reserved_files: Sequence[str] = ()
    annotation_columns: Sequence[str] = ()

    def check_conflicts(self, photos: Iterable[Path]) -> None:
        """Raise InputError if results would mix with `photos` or with the user's own files."""
        signature = rb"(\xef\xbb\xbf)?" + ",".join(self.leading_columns).encode() + rb"\b"
        check_output_file(self.path / self.table_name, "--out", signature, is_private=True)
        subdirectories = {Path(template).parent for template in self.file_templates.values()}
        targets = {(self.path / name).resolve() for name in subdirectories - {Path()}}
        for photo in photos:
            if photo.resolve().parent in targets:
                raise InputError(
                    f"{photo} is in a directory that receives results. Choose another --out."
                )
        listed_files = self._get_listed_files(self._read_table()[1])
        required_template, *optional_templates = self.file_templates.values()
        for template in optional_templates:
            for file in self._list_directory(template):
                is_hidden = Path(file).name.startswith(".") or Path(file).name == "Thumbs.db"
                companion_path = self.path / required_template.format(Path(file).stem)
                if not (is_hidden or file in listed_files or companion_path.exists()):
                    raise InputError(
                        f"ropml did not write {self.path / file}, and would add its results to "
                        "the same directory. Choose another --out."
                    )

    def add_results(
        self,
        photos: Sequence[Path],
        process_photo: PhotoProcessor,
        make_table: "Callable[[list[Row]], pd.DataFrame]",
        title: str,
        map_photos: Callable[..., list[Row]] = map_in_threads,
    ) -> tuple[list[Row], list[str]]:
        """Process each photograph, then publish the results. An exception publishes nothing.

        `map_photos` has the signature of `map_in_threads`.

        Returns:
            A row for each photograph, and an error message for each unreadable one.
        """
        with stage_directory(self.path) as staging_directory:
            staged_paths = [
                {
                    column: staging_directory / template.format(index)
                    for column, template in self.file_templates.items()
                }
                for index in range(len(photos))
            ]

            def build_row(paths: tuple[Path, dict[str, Path]]) -> Row:
                return {"image": str(paths[0])} | process_photo(*paths)

            rows = map_photos(build_row, list(zip(photos, staged_paths, strict=True)), title)
            errors = [row.pop("error") for row in rows if "error" in row]
            with lock_output_directory(self.path):
                header, earlier_rows = self._read_table()
                moves = self._assign_names(rows, staged_paths, earlier_rows)
                listed_files = self._get_listed_files(earlier_rows)
                exclude_from_git(self.path, [self.table_name, *listed_files, *moves])
                for file, staged_path in moves.items():
                    if not (self.path / file).exists():
                        move_file(staged_path, self.path / file)
                staged_table_path = staging_directory / self.table_name
                table_text = self._extend_table(header, earlier_rows, make_table(rows))
                staged_table_path.write_bytes(table_text.encode())
                move_file(staged_table_path, self.path / self.table_name)
        return rows, errors

    def _assign_names(
        self, rows: list[Row], staged_paths: list[dict[str, Path]], earlier_rows: list[Row]
    ) -> dict[str, Path]:
        """Add each result's files to its row, and return the staged path of each file.

        A name is available if no file or earlier row uses it in any letter case, or if the files
        under it are identical to this result's.
        """
        templates = self.file_templates
        existing = {
            file for template in templates.values() for file in self._list_directory(template)
        }
        reserved = {file.casefold() for file in existing | self._get_listed_files(earlier_rows)}
        earlier_names = defaultdict(list)
        for row in earlier_rows:
            if file := unescape_cell(row.get(next(iter(templates)), "")):
                earlier_names[unescape_cell(row["image"])].append(Path(file).stem)

        def is_available(name: str, paths: dict[str, Path]) -> bool:
            files = {column: template.format(name) for column, template in templates.items()}
            if any(file.casefold() in self.reserved_files for file in files.values()):
                return False
            matches = [
                is_identical(paths[column], self.path / file)
                for column, file in files.items()
                if file in existing
            ]
            return (
                all(matches) if matches else reserved.isdisjoint(map(str.casefold, files.values()))
            )

        numbers: dict[str, Iterator[int]] = defaultdict(lambda: count(2))
        existing_names: dict[str, list[str]] = defaultdict(list)

        def iterate_numbered_names(stem: str) -> Iterator[str]:
            """Yield names by number. Of those tried before, only one with files can match."""
            yield from existing_names[stem]
            for name in (f"{stem}-{number}" for number in numbers[stem]):
                if any(template.format(name) in existing for template in templates.values()):
                    existing_names[stem].append(name)
                yield name

        moves = {}
        renamed_count = 0
        for row, paths in zip(rows, staged_paths, strict=True):
            if row.get("problem") == UNREADABLE:
                continue
            stem = Path(row["image"]).stem
            candidates = chain(earlier_names[row["image"]], [stem], iterate_numbered_names(stem))
            name = next(name for name in candidates if is_available(name, paths))
            renamed_count += name != stem
            for column, template in templates.items():
                reserved.add((file := template.format(name)).casefold())
                if paths[column].exists():
                    row[column], moves[file] = file, paths[column]
        if renamed_count:
            click.echo(
                f"{renamed_count} result(s) have a numbered name, because another result has the "
                f"photograph's. {self.table_name} lists each photograph's files."
            )
        return moves

    def _read_table(self) -> tuple[list[str], list[Row]]:
        """Return the header and the rows, with each cell exactly as it is stored."""
        table_path = self.path / self.table_name
        if not table_path.exists():
            return [], []
        try:
            return _parse_table(table_path.read_bytes().decode("utf-8-sig"))
        except (ValueError, csv.Error) as error:
            raise InputError(
                f"{table_path} was edited and cannot be extended: {error}. "
                "Move it, or choose another --out."
            ) from error

    def _extend_table(self, header: list[str], rows: list[Row], table: "pd.DataFrame") -> str:
        """Return CSV of `rows` and the results that they lack. A retry supersedes "unreadable".

        Each photograph's newest result is its last row, so a result that recurs is moved there.
        """

        def is_same_result(row: Row, new_row: Row) -> bool:
            is_annotated = any(new_row.get(column) for column in self.annotation_columns)
            # Two models can write identical files, and the overview lists only one model's rows.
            columns = [*self.file_templates, *(["model"] if row.get("model") else [])]
            columns += self.annotation_columns if is_annotated else ()
            return all(row.get(column, "") == new_row.get(column, "") for column in columns)

        new_header, new_rows = _parse_table(format_csv(table))
        images = {row["image"] for row in new_rows}
        rows = [
            row for row in rows if row.get("problem") != UNREADABLE or row["image"] not in images
        ]
        indices_by_image = defaultdict(list)
        for index, row in enumerate(rows):
            indices_by_image[row["image"]].append(index)
        added_rows, moved_indices = [], set()
        for new_row in new_rows:
            indices = indices_by_image[new_row["image"]]
            matches = [index for index in indices if is_same_result(rows[index], new_row)]
            if not matches:
                added_rows.append(new_row)
            elif matches[-1] != indices[-1]:
                moved_indices.add(matches[-1])
        rows = [rows[index] for index in sorted(range(len(rows)), key=moved_indices.__contains__)]
        text = io.StringIO()
        writer = csv.DictWriter(text, list(dict.fromkeys(header + new_header)))
        writer.writeheader()
        writer.writerows(rows + added_rows)
        if rows:
            click.echo(f"Added {len(added_rows)} row(s) to the {len(rows)} in {self.table_name}.")
        if len({row.get("model", "") for row in rows + added_rows}) > 1:
            click.echo("Its rows may come from more than one model: see the `model` column.")
        return text.getvalue()

    def _get_listed_files(self, rows: list[Row]) -> set[str]:
        cells = {row.get(column, "") for row in rows for column in self.file_templates}
        return {unescape_cell(cell) for cell in cells - {""}}

    def _list_directory(self, template: str) -> list[str]:
        """List the directory that `template` points into, as paths relative to `self.path`."""
        subdirectory = Path(template).parent
        if not os.path.lexists(directory := self.path / subdirectory):
            return []
        return [(subdirectory / path.name).as_posix() for path in sorted(directory.iterdir())]


def _parse_table(text: str) -> tuple[list[str], list[Row]]:
    # File names that are not UTF-8 are stored with backslash escapes, as in `write_csv`.
    text = text.encode(errors="backslashreplace").decode()
    lines = [cells for cells in csv.reader(io.StringIO(text, newline="")) if cells]
    header, *records = lines or [[]]
    if len(set(header)) < len(header) or any(len(cells) != len(header) for cells in records):
        raise ValueError("its rows do not match its header")
    return header, [dict(zip(header, cells, strict=True)) for cells in records]
