"""Records, errors, settings and pure rules. Nothing here does I/O."""
