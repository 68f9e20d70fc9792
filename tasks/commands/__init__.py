"""Commands, logs and worktrees: what an attempt runs on its worker, and the history that this leaves."""
