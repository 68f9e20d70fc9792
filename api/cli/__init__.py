"""The command line. Its modules import pydantic, redis-py and Celery only inside commands, so help is quick."""

import io
import pkgutil
import sys
from importlib import import_module
from typing import Annotated

import typer

from depute.cli import commands
from depute.cli.commands import PANELS
from depute.cli.exits import report


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"depute {version('depute')}")
        raise typer.Exit


def _root(
    context: typer.Context,
    target: Annotated[
        str | None,
        typer.Option(
            "--app",
            "-A",
            envvar="DEPUTE_APP",
            metavar="MODULE:APP",
            help="Your Depute app. Commands that run none of your code need only DEPUTE_REDIS_URL.",
        ),
    ] = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Durable background subagents and workflows for AI agents. To see it work, run `depute demo`."""
    context.obj = target
    if context.invoked_subcommand is None:
        typer.echo(context.get_help())


def build() -> typer.Typer:
    cli = typer.Typer(
        add_completion=False, pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}
    )
    cli.callback(invoke_without_command=True)(_root)
    for module in pkgutil.iter_modules(commands.__path__):
        cli.registered_commands += import_module(f"{commands.__name__}.{module.name}").commands.registered_commands
    cli.registered_commands.sort(key=lambda command: PANELS.index(str(command.rich_help_panel)))
    return cli


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        code = build()(prog_name="depute", standalone_mode=False)
    except Exception as error:
        code = report(error)
    sys.exit(code)
