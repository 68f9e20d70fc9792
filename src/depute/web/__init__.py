"""The HTTP API, the metrics and the dashboard, as one ASGI app, and the routes of a chat."""

from depute.extras import require

require("web", "fastapi", "prometheus_client")

from depute.web.chat.router import chat_router  # noqa: E402
from depute.web.server import create_app  # noqa: E402

__all__ = ["chat_router", "create_app"]
