"""The `sweeper` command. Each module here that defines `command` is the subcommand of the same name."""

import importlib
from importlib.util import find_spec
from typing import Any

import click

from simcore.errors import SweeperError
from sweeper import __version__
from sweeper.text import printable

# In the order of a user's work. A command's module is imported only when it is run or listed.
COMMANDS = ("init", "validate", "predict", "recommend", "ui", "sync", "export", "calibrate", "data", "schema")
INTERRUPTED = 130


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for name in COMMANDS if find_spec(f"{__name__}.{name}")]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS or not find_spec(f"{__name__}.{cmd_name}"):
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
        command.name = cmd_name
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SweeperError as error:
            click.echo(f"error: {printable(str(error))}", err=True)
            ctx.exit(error.exit_code)
        except KeyboardInterrupt:
            click.echo("interrupted", err=True)
            ctx.exit(INTERRUPTED)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="sweeper")
def cli() -> None:
    """Find out how to serve an LLM, with no GPU."""


def main() -> None:
    cli(prog_name="sweeper")
