"""`depute mcp`."""

import socket
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from depute.cli.commands import RUN, asynchronous
from depute.cli.loading import get_app
from depute.extras import require
from depute.records.errors import InvalidInput

commands = typer.Typer()


@commands.command(rich_help_panel=RUN)
@asynchronous
async def mcp(
    context: typer.Context,
    session: Annotated[
        str | None, typer.Option(metavar="ID", help="The session. By default, one for this project's folder.")
    ] = None,
    subagent: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Offer only this subagent or workflow. Repeatable.")
    ] = None,
    http: Annotated[bool, typer.Option("--http", help="Serve streamable HTTP at /mcp, not stdio.")] = False,
    host: Annotated[str, typer.Option(help="With --http. Any address but loopback needs a token.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="With --http. 0 takes a free port.")] = 8765,
    token: Annotated[
        str | None, typer.Option(envvar="DEPUTE_MCP_TOKEN", help="With --http, the bearer token that clients send.")
    ] = None,
) -> None:
    """Serve the tools over MCP, so that Claude Code, Codex or any MCP client can delegate to the fleet."""
    require("mcp", "mcp")
    from depute.integrations.mcp import build_server, default_session, http_app, serve_http, serve_stdio

    session = default_session(Path.cwd()) if session is None else session
    # On stdio, whatever the app prints as it is imported would break the protocol.
    with redirect_stdout(sys.stderr):
        server = build_server(get_app(context), session, subagent or None)
    if not http:
        print(f"depute: serving session {session!r} on stdio", file=sys.stderr)
        return await serve_stdio(server)
    app = http_app(server, host, token)
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InvalidInput(f"cannot listen on {host} port {port} ({error.strerror}); try another --port") from None
    address = f"[{host}]" if ":" in host else host
    print(f"depute: serving session {session!r} at http://{address}:{listener.getsockname()[1]}/mcp", file=sys.stderr)
    await serve_http(app, listener)
