"""What an agent's run needs, whichever library it was written with."""
