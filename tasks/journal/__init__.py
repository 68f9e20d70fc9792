"""The journal: what a function has done, so that a replay does not do it again."""
