"""The commands, as plain functions. `depute.cli` lists them."""
