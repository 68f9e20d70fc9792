"""An attempt's timeline: its journal, its children and its checkpoints, put together for people to read."""
