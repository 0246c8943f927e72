"""The `ropml` command. Each subcommand is a module here that imports its libraries lazily."""

import sys
from importlib import import_module

import click

from ropml import __version__
from ropml.runtime.exit_status import ExitStatus, exit_on_error, report_error
from ropml.runtime.process import prepare_environment

COMMANDS = (
    "init",
    "check",
    "run",
    "import",
    "predict",
    "review",
    "serve",
    "export",
    "evaluate",
    "compare",
    "farfum",
    "explain",
    "segment",
    "measure",
    "features",
    "synthesize",
    "gate",
    "ui",
    "gc",
)


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in COMMANDS:
            return None
        module_name = "import_cohort" if name == "import" else name
        return import_module(f"{__name__}.{module_name}").command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        # click would exit with 1 for these, which is the status of a failed check.
        except click.Abort:
            ctx.exit(ExitStatus.INTERRUPTED)
        except (KeyboardInterrupt, EOFError, BrokenPipeError) as error:
            ctx.exit(report_error(error))


@click.group(cls=LazyGroup)
@click.version_option(__version__, prog_name="ropml")
def cli() -> None:
    """Train a plus-disease classifier on infant retinal photographs, and explain it."""


def main() -> None:
    prepare_environment()
    with exit_on_error():
        cli(sys.argv[1:], prog_name="ropml")
