"""`sweeper ui`."""

import os
import sys

import click

from sweeper.cli import options


@click.command()
@options.tracking_uri
@click.option("--port", type=click.IntRange(1, 65535), help="The port, on 127.0.0.1.  [default: 5000, or a free one]")
@click.option("--no-browser", is_flag=True, help="Only print the address.")
def command(tracking_uri: str | None, port: int | None, no_browser: bool) -> None:
    """Open the MLflow UI on the campaigns and predictions so far."""
    from sweeper.progress import Progress
    from sweeper.tracking.store import Store
    from sweeper.tracking.ui import serve

    def announce(url: str) -> None:
        click.echo(url)
        # With no screen, a text browser would take over the terminal.
        has_screen = sys.platform != "linux" or "DISPLAY" in os.environ or "WAYLAND_DISPLAY" in os.environ
        if not no_browser and has_screen and sys.stdout.isatty():
            click.launch(url)

    serve(Store.find(tracking_uri), port, announce, Progress())
