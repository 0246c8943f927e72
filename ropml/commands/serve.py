"""`ropml serve`: a finished study's predictions over HTTP."""

import gc
from ipaddress import ip_address
from pathlib import Path

import click

from ropml.commands.paths import DIRECTORY
from ropml.commands.photos import add_rectangular_field_option
from ropml.commands.ports import add_port_option
from ropml.commands.staleness import allow_stale_option, check_model_is_current

EXPOSURE_WARNING = (
    "The server has no login and no encryption: anyone who reaches {} can use the model, and "
    "photographs cross the network in the clear."
)


@click.command()
@click.option("--study", default=".", type=DIRECTORY, help="The study directory.  [default: .]")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@add_port_option(default=8760)
@click.option(
    "--allow-host",
    "host_names",
    multiple=True,
    metavar="NAME",
    help="Another name by which clients or a proxy reach the server; repeatable.",
)
@click.option(
    "--max-size",
    default=50.0,
    show_default=True,
    type=click.FloatRange(0, 400, min_open=True),
    metavar="MB",
    help="A larger request gets status 413.",
)
@click.option(
    "--max-queue",
    default=8,
    show_default=True,
    type=click.IntRange(1),
    metavar="COUNT",
    help="The most requests in progress or waiting. Any more get status 503.",
)
@click.option(
    "--training-cases/--no-training-cases",
    default=None,
    help="Whether responses give the ids, labels and measures of similar training photographs.  "
    "[default: only on loopback, without --allow-host]",
)
@add_rectangular_field_option
@allow_stale_option
def command(
    study: Path,
    host: str,
    port: int,
    host_names: tuple[str, ...],
    max_size: float,
    max_queue: int,
    training_cases: bool | None,
    rectangular_field: bool,
    allow_stale: bool,
) -> None:
    """Grade, measure and explain photographs over HTTP, as JSON.

    POST a photograph to /v1/grade. /openapi.json describes the API. No photograph or result is
    stored or logged.
    """
    from ropml.api.study import load_study
    from ropml.checks.cautions import SYNTHETIC_NOTICES
    from ropml.web.api_routes import create_api_app
    from ropml.web.grading import GradingService
    from ropml.web.server import create_server, format_address, open_listener

    card = load_study(study).card
    check_model_is_current(study, allow_stale)
    with open_listener(port, host) as listener:
        is_loopback = ip_address(listener.getsockname()[0]).is_loopback
        if training_cases is None:
            training_cases = is_loopback and not host_names
        app = create_api_app(
            GradingService(study, rectangular_field, allow_stale),
            max_bytes=round(max_size * 1e6),
            max_queue_length=max_queue,
            includes_training_cases=training_cases,
            host_names=[host, *host_names],
        )
        gc.freeze()  # a full collection would traverse every library's objects during a request
        address = format_address(listener)
        click.echo(f"POST photographs to {address}/v1/grade. Stop with Ctrl-C.")
        click.echo(f"OpenAPI description: {address}/openapi.json")
        click.echo(f"Similar training cases are {'included' if training_cases else 'withheld'}.")
        if card.synthetic:
            click.echo(SYNTHETIC_NOTICES[card.trained_on])
        if not is_loopback:
            click.echo(EXPOSURE_WARNING.format(address), err=True)
        create_server(app).run([listener])
