"""`ropml review`: a local web app to browse, explain and regrade photographs."""

import getpass
from pathlib import Path

import click

from ropml.commands.paths import DIRECTORY
from ropml.commands.photos import add_rectangular_field_option
from ropml.commands.ports import add_port_option
from ropml.commands.staleness import allow_stale_option
from ropml.errors import InputError
from ropml.runtime.process import pause_garbage_collection
from ropml.study import paths


@click.command()
@click.argument("directory", metavar="[DIR]", default=".", type=DIRECTORY)
@click.option(
    "--study",
    type=DIRECTORY,
    help="For a directory of predictions, the study whose model explains and edits them.  "
    "[default: the study that contains DIR, or the working directory]",
)
@click.option("--blind", is_flag=True, help="Send nothing of the model to the page.")
@click.option(
    "--reviewer",
    metavar="NAME",
    help="The name that is stored with each decision.  [default: your login name]",
)
@add_port_option(default=8750)
@add_rectangular_field_option
@allow_stale_option
def command(
    directory: Path,
    study: Path | None,
    blind: bool,
    reviewer: str | None,
    port: int,
    rectangular_field: bool,
    allow_stale: bool,
) -> None:
    """Browse, explain and regrade photographs in a browser, served on loopback only.

    DIR is a study, or the output of `ropml predict`. Decisions are stored in DIR/review.
    """
    with pause_garbage_collection():
        from ropml.api.prediction_table import is_prediction_directory
        from ropml.web.catalogue import read_prediction_catalogue, read_study_catalogue
        from ropml.web.grading import GradingService
        from ropml.web.routes import create_review_app
        from ropml.web.server import create_server, format_address, open_listener

    reviewer = (getpass.getuser() if reviewer is None else reviewer).strip()
    if not reviewer:
        raise InputError("--reviewer is empty. Give the name to store with each decision.")
    if study and not (study / paths.MODEL_CARD).exists():
        raise InputError(f"--study {study} has no trained model. Finish it with `ropml run`.")
    # `ropml predict --out .` in a study leaves both kinds of files in one directory.
    if is_prediction_directory(directory) and not (directory / paths.SOURCE).exists():
        catalogue = read_prediction_catalogue(directory)
        study = (
            study
            or _find_ancestor(directory, paths.MODEL_CARD)
            or _find_ancestor(Path.cwd(), paths.MODEL_CARD)
        )
    elif root := _find_ancestor(directory, paths.PARAMS):
        if study not in (None, root):
            raise InputError(f"--study is for a directory of predictions, but {root} is a study.")
        catalogue = read_study_catalogue(root, with_results=not blind)
        study = root if (root / paths.MODEL_CARD).exists() else None
    else:
        raise InputError(
            f"{directory} is neither a study nor the output directory of `ropml predict`."
        )
    service = GradingService(study, rectangular_field, allow_stale) if study and not blind else None
    with open_listener(port) as listener:
        app = create_review_app(
            catalogue.remove_results() if blind else catalogue, reviewer, service
        )
        click.echo(f"Open {format_address(listener)}/\nReviewing as {reviewer}. Stop with Ctrl-C.")
        create_server(app).run([listener])


def _find_ancestor(directory: Path, marker: Path) -> Path | None:
    """Return the nearest of `directory` and its parents that contains `marker`."""
    return next(
        (path for path in (directory, *directory.parents) if (path / marker).exists()), None
    )
