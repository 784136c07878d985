"""Flags that several commands share."""

from pathlib import Path

import click

config = click.option(
    "-c",
    "--config",
    required=True,
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="The YAML file.",
)
overrides = click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="PATH=VALUE",
    help="Change one value of the file, such as engine.backend=sglang. Repeatable.",
)
