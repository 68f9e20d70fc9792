"""`demo`."""

from pathlib import Path
from typing import Annotated

import typer

from depute.cli.exits import Code


def demo(
    path: Annotated[
        Path | None, typer.Argument(metavar="PATH", help="Python code to review. Default: the standard library.")
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(metavar="PROVIDER:MODEL", help="Also send one function of each package to this model for advice."),
    ] = None,
) -> None:
    """Review a source tree on two workers, kill one, and lose nothing."""
    from depute.demo.model import check_model
    from depute.demo.run import run_demo
    from depute.demo.sources import survey

    if model is not None:
        check_model(model)
    raise typer.Exit(0 if run_demo(survey(path), model) else Code.FAILED)
