"""Refuses to build from a copy that has lost its symlinks. All else about the build is in pyproject.toml."""

from pathlib import Path

from setuptools import setup

PACKAGE = Path(__file__).parent / "src" / "depute"

if lost := [name for name in ("store", "tasks", "workers") if not (PACKAGE / name / "__init__.py").is_file()]:
    raise SystemExit(
        f"src/depute has lost its symlinks to {', '.join(lost)}, so the package would be incomplete; "
        "build from an sdist, or from a git clone with core.symlinks=true"
    )

setup()
