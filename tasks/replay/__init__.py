"""Replaying an exported attempt against today's code, with no store and no effect."""
