"""Commands, logs and worktrees: what an attempt runs on its worker, and the records that this leaves."""
