"""The HTTP API, the metrics and the dashboard, as one ASGI app."""

from depute.extras import require

require("web", "fastapi", "prometheus_client")

from depute.web.server import create_app  # noqa: E402

__all__ = ["create_app"]
