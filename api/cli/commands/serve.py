"""`serve`."""

import logging
import os
import socket
from typing import Annotated

import typer

from depute.cli.commands import RUN
from depute.cli.commands.processes import Level, LogJson, LogLevel
from depute.cli.loading import get_app
from depute.cli.printing import note
from depute.extras import require
from depute.records.errors import InvalidInput

commands = typer.Typer()


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError, UnicodeError) as error:
        raise InvalidInput(f"cannot listen on {host}:{port} ({error}); choose another --host or --port") from None


@commands.command(rich_help_panel=RUN)
def serve(
    context: typer.Context,
    host: Annotated[str, typer.Option(help="The address to listen on. Any but loopback needs a token.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 takes a free one.")] = 8420,
    level: LogLevel = Level.warning,
    log_json: LogJson = False,
) -> None:
    """Serve the dashboard, the HTTP API and the metrics.

    DEPUTE_TOKEN sets the token that callers must send, and DEPUTE_READ_TOKEN one that only reads.
    """
    require("web", "fastapi", "uvicorn", "prometheus_client")
    from depute.web import create_app
    from depute.web.access import is_loopback
    from depute.web.running import run
    from depute.workers.logs import formatter

    token, read_token = os.environ.get("DEPUTE_TOKEN") or None, os.environ.get("DEPUTE_READ_TOKEN") or None
    if not (token or read_token or is_loopback(host)):
        raise InvalidInput(
            f"--host {host!r} is reachable from other machines, so it needs a token; "
            "set DEPUTE_TOKEN, say to the output of `openssl rand -hex 24`"
        )
    app = get_app(context)
    server = create_app(app, token=token, read_token=read_token)
    app._redis_url()  # a store that is down may come back, but one that is not named never will

    handler = logging.StreamHandler()
    handler.setFormatter(formatter(log_json))
    logging.basicConfig(level=level.upper(), handlers=[handler])
    with _listen(host, port) as listener:
        # asyncio sets this only on sockets of its own making, and without it each answer waits 40 ms for an ACK.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        address = f"[{host}]" if ":" in host else host
        note(f"depute: dashboard and API on http://{address}:{listener.getsockname()[1]}/")
        run(server, listener)
