"""A result's way to its parent: inboxes, turns and continuations."""
