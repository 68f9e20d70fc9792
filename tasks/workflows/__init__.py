"""Workflows: graphs of nodes over a state, run in waves by the one engine."""
