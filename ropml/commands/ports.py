"""The port option of the commands that start a server."""

from collections.abc import Callable
from typing import Any

import click


def add_port_option(default: int) -> Callable[[Any], Any]:
    return click.option(
        "--port",
        default=default,
        show_default=True,
        type=click.IntRange(0, 65535),
        help="0 selects a free port.",
    )
