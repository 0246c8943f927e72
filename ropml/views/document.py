"""A page of sections, with each figure and table exported beside it and listed in a manifest."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from ropml.classifier.saved import ModelCard
from ropml.files import write_csv
from ropml.study.tables import write_json
from ropml.views.blocks import FigureBlock, Section, TableBlock, TextFile, iterate_blocks
from ropml.views.figure_export import export_figure
from ropml.views.latex import format_latex_table
from ropml.views.pages import render_page, write_text
from ropml.views.table_formatting import format_columns

MAX_DISPLAYED_ROWS = 200


def write_document(
    output_directory: Path,
    title: str,
    sections: Sequence[Section],
    card: ModelCard | None = None,
    data_tables: Mapping[str, pd.DataFrame] | None = None,
    data_descriptions: Mapping[str, str] | None = None,
    trained_on: str = "real",
) -> None:
    """Write index.html, manifest.json, figures/ and tables/ to `output_directory`.

    Args:
        output_directory: Created if necessary.
        title: The page's title.
        sections: Its content.
        card: The model that it describes. Synthetic training data is noted on every output.
        data_tables: Tables that are not displayed, by name. Each is written as CSV and linked.
        data_descriptions: What each of `data_tables` holds, by name.
        trained_on: "real", "synthetic" or "semi-synthetic". `card` takes precedence.

    Raises:
        ValueError: If two figures, or two tables, have the same name.
    """
    trained_on = card.trained_on if card else trained_on
    manifest: dict[str, Any] = {"format": 1, "figures": {}, "tables": {}, "data": {}, "texts": {}}
    figures, written_paths = {}, set[Path]()

    def register_files(kind: str, name: str, paths: Sequence[Path], **fields: str) -> None:
        if written_paths.intersection(paths):
            raise ValueError(f"The name {name!r} is used twice among the document's {kind}.")
        written_paths.update(paths)
        files = {path.suffix[1:]: path.relative_to(output_directory).as_posix() for path in paths}
        manifest[kind][name] = fields | {"files": files}

    for name, table in (data_tables or {}).items():
        write_csv(table, path := output_directory / "tables" / f"{name}.csv")
        register_files("data", name, [path], caption=(data_descriptions or {}).get(name, ""))
    for section in sections:
        for block in iterate_blocks(section.blocks):
            if isinstance(block, FigureBlock):
                figure = export_figure(block.name, block.figure, output_directory, trained_on)
                figures[block.name], kind, paths = figure, "figures", [*figure.paths.values()]
            elif isinstance(block, TableBlock):
                kind, paths = "tables", _export_table(block, output_directory, trained_on)
            elif isinstance(block, TextFile):
                kind, paths = "texts", [output_directory / block.name]
                write_text(paths[0], block.text)
            else:
                continue
            register_files(kind, block.name, paths, caption=block.caption, section=section.anchor)
    write_json(output_directory / "manifest.json", manifest)
    render_page(
        "document.html",
        output_directory / "index.html",
        title=title,
        sections=sections,
        card={
            "synthetic": trained_on != "real",
            "semi_synthetic": trained_on == "semi-synthetic",
            "trained_on": trained_on,
        },
        manifest=manifest,
        figures=figures,
        format_columns=format_columns,
        max_row_count=MAX_DISPLAYED_ROWS,
    )


def _export_table(block: TableBlock, output_directory: Path, trained_on: str) -> list[Path]:
    paths = [output_directory / "tables" / f"{block.name}.{key}" for key in ("csv", "tex")]
    notice = "" if trained_on == "real" else f" {trained_on.capitalize()} training data."
    write_csv(block.table, paths[0])
    write_text(
        paths[1], format_latex_table(block.name, block.caption + notice, format_columns(block))
    )
    return paths
