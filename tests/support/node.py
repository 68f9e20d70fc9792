"""MCP's conformance suite, from npm. It needs Node 22, which is newer than Debian's, so that is conda-forge's."""

import fcntl
import os
import subprocess
from functools import cache

from depute.workers.embedded import from_conda_forge

VERSION = "0.2.0-alpha.12"


@cache
def mcp_conformance():
    """The command that runs it. The first call installs it beside that Node."""
    programs = from_conda_forge("node", "nodejs=22")
    folder = programs.parent / f"mcp-conformance-{VERSION}"
    folder.mkdir(exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "complete").exists():
            argv = [programs / "npm", "install", "--prefix", folder, "--ignore-scripts", "--no-audit", "--no-fund"]
            env = os.environ | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
            subprocess.run([*argv, f"@modelcontextprotocol/conformance@{VERSION}"], env=env, check=True)
            (folder / "complete").touch()
    return [programs / "node", folder / "node_modules/@modelcontextprotocol/conformance/dist/index.js"]
