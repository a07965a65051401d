"""The dashboard, metrics and health check: one more subscriber to a monitor or hub."""

from streamfuse.outputs.web.launch import DEFAULT_PORT, serve_dashboard

__all__ = ["DEFAULT_PORT", "serve_dashboard"]
