"""A session's tools as an MCP server."""

import hashlib
import hmac
import socket
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import uvicorn
from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server
from mcp.server.transport_security import TransportSecuritySettings
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from depute.app import Depute
from depute.listening import in_url, is_loopback
from depute.records.errors import DeputeError, InvalidInput
from depute.records.names import clip, new_id
from depute.tasks.core.unwrapping import unwrap
from depute.tasks.tools.access import SESSION_WAIT_SECONDS
from depute.tasks.tools.arguments import Wait
from depute.tasks.tools.offer import Subagents

PROFILE = "mcp"
_INSTRUCTIONS = (
    "These tools run subagents and workflows in the background, on a fleet of workers. The work outlives this "
    "connection. Results that have finished come with the next reply of any of these tools; "
    "call wait_subagent when you have nothing else to do."
)
_READ_ONLY = ("subagent_info", "execution")


def default_session(folder: Path) -> str:
    """The same from every folder of one repository, and for no other."""
    folder = folder.resolve()
    project = next((one for one in (folder, *folder.parents) if (one / ".git").exists()), folder)
    return f"mcp-{clip(project.name, 64)}-{hashlib.sha256(bytes(project)).hexdigest()[:8]}"


def build_server(
    app: Depute, session_id: str, subagents: Subagents = None, *, retry: bool = False, schedules: bool = False
) -> Server[Any]:
    """The session has a profile of its own, so that no continuation takes the results that the client is owed."""
    tools = app.session(session_id, profile=PROFILE).tools(subagents, retry=retry, schedules=schedules)

    async def list_tools(context: ServerRequestContext[Any], params: object) -> types.ListToolsResult:
        try:
            published = await unwrap(tools).offer.published()
        except DeputeError:  # the first call says what is wrong, where a model and its user can see it
            published = {}
        return types.ListToolsResult(
            tools=[
                types.Tool(
                    name=name,
                    description=description,
                    input_schema=schema,
                    annotations=types.ToolAnnotations(read_only_hint=name in _READ_ONLY),
                )
                for name, description, schema in unwrap(tools).specs(published)
            ]
        )

    async def call_tool(
        context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        # A request's own id starts again with each connection. Claude Code also sends the id of the model's call.
        call_id = dict(context.meta or {}).get("claudecode/toolUseId") or new_id("call")
        arguments = params.arguments or {}
        if params.name == Wait.tool:
            with suppress(InvalidInput):  # the call itself says what is wrong
                # A wait that outlasts the client's patience would take results that nobody hears.
                if (Wait.parse(arguments).timeout or 0) > SESSION_WAIT_SECONDS:
                    arguments = {**arguments, "timeout": None}
        reply = await tools.call(params.name, arguments, str(call_id))
        texts = [str(reply)]
        # One reply carries one batch of results, which keeps it bounded.
        if not reply.attempt_ids:
            with suppress(DeputeError):  # they stay unread, and come with a later reply
                texts.append(str(await tools.results()))
        content: list[types.ContentBlock] = [types.TextContent(text=text) for text in texts if text]
        return types.CallToolResult(content=content, is_error=reply.is_error)

    return Server(
        "depute",
        version=version("depute"),
        instructions=_INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


async def serve_stdio(server: Server[Any]) -> None:
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


def http_app(server: Server[Any], host: str, token: str | None) -> ASGIApp:
    """It keeps nothing between requests, so a client goes on after a restart."""
    if not token and not is_loopback(host):
        raise InvalidInput(f"{host} can be reached from other machines, so it needs a token; set DEPUTE_MCP_TOKEN")
    own = [in_url(host)] if is_loopback(host) else []
    hosts = [name + port for name in ("127.0.0.1", "localhost", "[::1]", *own) for port in ("", ":*")]
    # A page that rebinds its name to this machine has no token, so with one the server may go by any name.
    security = TransportSecuritySettings(
        allowed_hosts=hosts, allowed_origins=[f"http://{name}" for name in hosts], validate_host=not token
    )
    app = server.streamable_http_app(stateless_http=True, transport_security=security)

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if token and scope["type"] != "lifespan":
            given = Headers(scope=scope).get("authorization", "")
            if not hmac.compare_digest(given.encode("latin-1"), f"Bearer {token}".encode()):
                refusal = PlainTextResponse("send `Authorization: Bearer TOKEN`", 401, {"WWW-Authenticate": "Bearer"})
                return await refusal(scope, receive, send)
        await app(scope, receive, send)

    return guarded


async def serve_http(app: ASGIApp, listener: socket.socket) -> None:
    config = uvicorn.Config(app, log_level="warning", lifespan="on", timeout_graceful_shutdown=2)
    await uvicorn.Server(config).serve([listener])
