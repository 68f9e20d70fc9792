"""Finding the commands in the docs' snippets, and running them in a real shell."""

import re
import sys
from pathlib import Path

from tests.docs.pages import fenced
from tests.store.servers.nodes import HOST, free_port
from tests.support.waiting import until

BASH = "import os, sys; os.execlp('bash', 'bash', '-o', 'pipefail', '-c', sys.argv[1])"
SHELLS = ("sh", "bash", "shell", "console")
HAS_STARTED = r"depute: (serving|beat on|no worker runs)|http://127"


def commands(*snippets):
    """Without their comments. If a snippet has prompts, its other lines are output."""
    found = []
    for snippet in snippets:
        lines = snippet.replace("\\\n", "").splitlines()
        lines = [line[2:] for line in lines if line.startswith("$ ")] or lines
        found += [line.partition(" # ")[0].rstrip(" &") for line in lines if line]
    return found


def shell_snippets(text):
    return [body for language, body in fenced(text) if language in SHELLS or body.startswith("$ ")]


class Shell:
    """Terminals in the fleet's folder, with the `depute` of that Python, and a free port in place of the docs' own."""

    def __init__(self, fleet, python=sys.executable):
        self.fleet, self.port = fleet, free_port()
        self.address = f"{HOST}:{self.port}"
        programs = Path(python).parent
        assert (programs / "depute").exists()
        fleet.monkeypatch.setenv("PATH", str(programs), prepend=":")
        fleet.monkeypatch.setenv("CURL_HOME", str(fleet.folder))
        (fleet.folder / ".curlrc").write_text('fail-with-body\nno-progress-meter\nnoproxy = "*"\n')

    def spawn(self, line):
        line = re.sub(r"(localhost|127\.0\.0\.1):(8000|8420)", self.address, line)
        assert self.address in line or not line.startswith("curl"), f"this would reach another server: {line}"
        line = re.sub(r"(depute serve|uvicorn \S+)", rf"\1 --port {self.port}", line)
        line = line.replace("mcp --http", "mcp --http --port 0")
        # A wheel's environment borrows uvicorn, whose own script would start the lender's Python.
        return self.fleet.spawn("-c", BASH, line.replace("uvicorn", "python -m uvicorn"))

    async def run(self, line, code=0):
        """Returns what it printed."""
        process = self.spawn(line)
        assert await self.fleet.until_exited(process) == code, f"{line}\n{process.log.read_text()}"
        return process.log.read_text()

    async def start(self, line):
        """For a command that goes on running."""
        process = self.spawn(line)
        await until(lambda: process.poll() is not None or re.search(HAS_STARTED, process.log.read_text()), line)
        assert process.poll() is None, process.log.read_text()
        return process

    async def until_healthy(self, command="depute health --worker --beat"):
        await self.run(f"until {command}; do sleep 0.1; done")
