"""The tabular pipeline's project: the monotonic network on a user's table."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ropml.commands.cohort_options import OPTIONS
from ropml.commands.paths import FILE, NEW_DIRECTORY

if TYPE_CHECKING:
    from ropml.stages.tabular.settings import TableSettings


def _make_columns_option(flag: str, help: str) -> Any:
    return click.option(flag, multiple=True, metavar="NAME", help=f"{help} Repeatable.")


@click.command()
@click.argument("directory", metavar="DIR", type=NEW_DIRECTORY)
@click.option("--table", type=FILE, help="CSV, TSV or Excel, or PH2_dataset.txt as downloaded.")
@click.option("--target", metavar="NAME", help="Column of classes.")
@click.option("--classes", **OPTIONS["classes"])
@_make_columns_option("--rising", "Feature whose increase favours a higher class.")
@_make_columns_option("--falling", "Feature whose increase favours a lower class.")
@_make_columns_option("--free", "Unconstrained feature that looks like an id, but is not.")
@_make_columns_option("--ignore", "Column that is not a feature.")
@click.option("--patient-column", **OPTIONS["patient_column"])
@click.option("--similar-ids", **OPTIONS["similar_ids"])
@click.option("--sheet", metavar="NAME", help="Worksheet that holds the table.")
@click.option("--encoding", **OPTIONS["encoding"])
@click.option("--decimal-mark", **OPTIONS["decimal_mark"])
def init(directory: Path, table: Path | None, **options: Any) -> None:
    """Make a study of a table. Without --table, it is scikit-learn's breast-cancer table."""
    from ropml.commands.dvc_repository import add_to_dvc
    from ropml.commands.studies import create_project
    from ropml.stages.tabular import paths, public_tables
    from ropml.stages.tabular.settings import TableSettings
    from ropml.stages.tabular.table import build_problem, open_sheet, read_table, write_table_copy
    from ropml.study.paths import PARAMS

    if conflicts := sorted(set(options["rising"]) & set(options["falling"])):
        raise click.UsageError(f"{conflicts[0]!r} can't be both --rising and --falling.")
    fields = {name: value for name, value in options.items() if value}
    fields["file"] = table and str(table)
    if table is None:
        fields = public_tables.BREAST_CANCER_SETTINGS | fields
    elif public_tables.is_ph2(open_sheet(TableSettings(**fields))):
        fields = public_tables.PH2_SETTINGS | fields
    settings = TableSettings(**fields)
    _, dataset = build_problem(read_table(settings), settings)
    with create_project(directory, "tabular"):
        if table:  # copied under a fixed name, which is safe in YAML and identifies nobody
            copy_path = paths.TABLE_COPY
            (directory / paths.SOURCE).mkdir(parents=True)
            settings = write_table_copy(settings, directory / copy_path)
            add_to_dvc(directory, paths.SOURCE)
            settings = settings.model_copy(update={"file": copy_path.as_posix()})
            click.echo(
                f"The study reads its own copy of the columns it uses, {directory / copy_path}."
            )
        (directory / PARAMS).write_text(render_params_yaml(settings), encoding="utf-8")
        click.echo(f"Found {len(dataset.X)} cases with {dataset.X.shape[1]} features.")


def render_params_yaml(table: "TableSettings") -> str:
    from ropml.monotonic.comparison import NEW_PROJECT_SETTINGS, ComparisonSettings
    from ropml.stages.params import render_sections_yaml

    return render_sections_yaml(
        "pipeline: tabular", {"table": table, "compare": ComparisonSettings(**NEW_PROJECT_SETTINGS)}
    )


def render_dvc_yaml() -> str:
    from ropml.stages.tabular import graph

    return graph.render_dvc_yaml(in_checkout=False)


def check_settings() -> None:
    from ropml.monotonic.comparison import ComparisonSettings
    from ropml.study.settings import read_section

    read_section("compare", ComparisonSettings)  # the first stage validates `table` immediately


def refresh_inputs() -> None:
    """Remove patient ids and ignored identifiers from the versioned copy of the table."""
    from ropml.commands.dvc_repository import add_to_dvc
    from ropml.stages.tabular import paths
    from ropml.stages.tabular.redaction import redact_identifiers
    from ropml.stages.tabular.settings import TableSettings
    from ropml.study.paths import PRIVATE
    from ropml.study.settings import read_section

    settings = read_section("table", TableSettings)
    is_versioned = paths.TABLE_COPY.is_file() and paths.SOURCE.with_suffix(".dvc").exists()
    if not (is_versioned and (settings.ignore or settings.patient_column)):
        return
    backup_directory = PRIVATE / "tables"
    if backup_path := redact_identifiers(settings, paths.TABLE_COPY, backup_directory):
        click.echo(
            f"Removed the identifiers that table.patient_column and table.ignore name from "
            f"{paths.TABLE_COPY}. The full table is {backup_path}. Earlier commits still refer to "
            "it in DVC's cache and remotes."
        )
    if backup_directory.exists():  # an earlier run may have been interrupted after the rewrite
        add_to_dvc(Path.cwd(), paths.SOURCE)


def format_summary() -> str:
    from ropml.stages.tabular import paths
    from ropml.study.comparison_summary import summarize_comparison
    from ropml.study.tables import read_tables
    from ropml.views.tabular import format_comparison

    table = format_comparison(summarize_comparison(read_tables(paths.RESULTS)))
    return f"{table}\n\nReport: {(paths.REPORT / 'index.html').resolve()}"
