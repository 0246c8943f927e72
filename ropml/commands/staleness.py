"""Refusing a model that is not from its study's current data and settings."""

from pathlib import Path

import click

from ropml.errors import InputError
from ropml.study.staleness import find_stale_reason

allow_stale_option = click.option(
    "--allow-stale",
    is_flag=True,
    help="Use the model even if the study's data or settings changed after it was trained.",
)


def check_model_is_current(study: Path, allow_stale: bool = False) -> None:
    """Raise `InputError` if the model is out of date, or with `allow_stale`, print why."""
    from ropml.commands.source_record import warn_if_sheet_changed

    if not (reason := find_stale_reason(study)):
        warn_if_sheet_changed(study)
        return
    message = f"The model in {study} is out of date: {reason}."
    if not allow_stale:
        raise InputError(
            f"{message} Finish the study with `ropml run` (or `ropml run --pull`), or pass "
            "--allow-stale to use the model as it is."
        )
    click.echo(message, err=True)
