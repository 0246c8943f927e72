"""The study of retinal photographs."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from ropml.commands.cohort_options import add_source_options
from ropml.commands.paths import NEW_DIRECTORY
from ropml.errors import InputError
from ropml.study.paths import PRIVATE, SOURCE

if TYPE_CHECKING:
    from ropml.cohort import CohortSource
    from ropml.cohort.splits import EvaluationProtocol

PROTOCOL_OPTION = click.option(
    "--protocol",
    type=click.Choice(["holdout", "cross_validation"]),
    help="Evaluate on one test set, or on every infant.  [default: cross_validation if the test "
    "set would have under 10 infants of a class, unless the sheet has a split column]",
)


@click.command()
@click.argument("directory", metavar="DIR", type=NEW_DIRECTORY)
@add_source_options
@click.option(
    "--weights",
    default="auto",
    metavar="FILE",
    help="inception-v1-9.onnx, or imagenet or random.  [default: ImageNet; random for the demo]",
)
@click.option(
    "--profile",
    type=click.Choice(["quick", "standard", "paper"]),
    help="Preset for hyperparameter tuning and training.  [default: standard; quick for the demo]",
)
@PROTOCOL_OPTION
def init(
    directory: Path,
    source: "CohortSource | None",
    weights: str,
    profile: str | None,
    protocol: "EvaluationProtocol | None",
) -> None:
    """Create a study: a git and DVC repository. Without --images, it is the synthetic demo."""
    from ropml.commands.studies import create_study

    create_study(
        directory, source, weights, profile or ("standard" if source else "quick"), protocol
    )


def render_dvc_yaml() -> str:
    from ropml.commands.studies import is_synthetic
    from ropml.stages import graph

    return graph.render_dvc_yaml(is_synthetic(Path()), in_checkout=False)


def check_settings() -> None:
    from ropml.stages.params import SECTIONS
    from ropml.study.settings import read_section

    for name, settings in SECTIONS.items():
        read_section(name, settings)


def refresh_inputs() -> None:
    from ropml.cohort import upgrade_imported
    from ropml.cohort.thumbnails import ThumbnailCache
    from ropml.commands.dvc_repository import add_to_dvc
    from ropml.commands.source_record import load_source
    from ropml.commands.studies import import_source, is_synthetic

    study = Path.cwd()
    if is_synthetic(study):
        return
    if source := load_source(study):
        source_paths = [path for path in (source.images, source.labels, source.masks) if path]
        if not (missing_paths := [path for path in source_paths if not path.exists()]):
            click.echo(f"Importing {source.labels or source.images}")
            import_source(study, source)
            return
        click.echo(f"{missing_paths[0]} is not accessible, so the imported copy is used.")
    if not SOURCE.exists():
        raise InputError(
            f"{SOURCE} is missing. Download it with `ropml run --pull`, or run `ropml import`."
        )
    if upgrade_imported(study / SOURCE):
        add_to_dvc(study, SOURCE)
        click.echo("The imported copy was searched for burned-in text and near-duplicates.")
    # An upgrade or a pull can remove a photograph, or its text.
    ThumbnailCache(study / PRIVATE).remove_unused(study / SOURCE)


def format_summary() -> str:
    from ropml.views import terminal

    return terminal.format_study_summary()
