"""Publishing the files that summarise a prediction directory, which each run writes anew."""

import os
from collections.abc import Callable, Sequence
from itertools import chain, count
from pathlib import Path

from ropml.api.prediction_table import read_predictions
from ropml.classifier.saved import ModelCard
from ropml.commands.outputs.publishing import (
    INDEX_NAME,
    has_signature,
    lock_output_directory,
    move_file,
    stage_directory,
)
from ropml.commands.outputs.versioning import check_untracked, exclude_from_git
from ropml.files import compute_checksum, write_csv
from ropml.inference.eye_visits import select_visit_photos, summarize_visits
from ropml.views.overview import PAGE_SIGNATURE, Overview, write_overview

VISIT_TABLE_NAME = "eye_visits.csv"


def publish_overview(
    directory: Path, card: ModelCard, model_id: str, unmatched_rows: Sequence[str]
) -> tuple[Path, Overview]:
    """Write index.html, and eye_visits.csv if there are visits, from all of predictions.csv.

    If either name belongs to another file, or to a table that the user edited, a numbered name is
    used instead.

    Returns:
        The page's path, and its content.
    """
    with lock_output_directory(directory), stage_directory(directory) as staging_directory:
        table = read_predictions(directory)
        is_other_model = (table["predicted"] != "") & (table["model"] != model_id)
        visit_photos = select_visit_photos(table[~is_other_model])
        eye_visits = summarize_visits(visit_photos, card).assign(model=model_id)
        overview = Overview(
            table[~is_other_model], table[is_other_model], visit_photos, eye_visits, unmatched_rows
        )
        page_path = _select_path(
            directory / INDEX_NAME, lambda path: has_signature(path, PAGE_SIGNATURE)
        )
        earlier_page = page_path.read_bytes() if page_path.exists() else b""
        paths, visit_table = [page_path], None
        if (table["sheet"] != "").any():
            table_path = _select_path(
                directory / VISIT_TABLE_NAME,
                lambda path: path.is_file() and compute_checksum(path).encode() in earlier_page,
            )
            write_csv(eye_visits, staging_directory / table_path.name)
            visit_table = table_path.name, compute_checksum(staging_directory / table_path.name)
            paths.insert(0, table_path)
        write_overview(staging_directory / page_path.name, overview, card, visit_table)
        exclude_from_git(directory, [path.name for path in paths])
        for path in paths:
            check_untracked(path)
        for path in paths:
            move_file(staging_directory / path.name, path)
    return page_path, overview


def _select_path(preferred_path: Path, is_replaceable: Callable[[Path], bool]) -> Path:
    """Return the first of `preferred_path` and its numbered variants that loses no file."""
    stems = (f"{preferred_path.stem}-{number}" for number in count(2))
    candidates = chain([preferred_path], map(preferred_path.with_stem, stems))
    return next(path for path in candidates if not os.path.lexists(path) or is_replaceable(path))
