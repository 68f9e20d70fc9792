"""A session's tools as an MCP server, with the Tasks extension."""

from depute.integrations.mcp.server import PROFILE, build_server, default_session
from depute.integrations.mcp.transports import http_app, serve_http, serve_stdio

__all__ = ["PROFILE", "build_server", "default_session", "http_app", "serve_http", "serve_stdio"]
