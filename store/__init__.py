"""Redis: the scripts, their typed bindings, and the connections that carry them."""
