"""Real `depute worker` processes, forked from one that has imported an agent library, which takes seconds each time."""

import json
import os
import signal
import subprocess
import sys
from importlib import import_module

import psutil

from tests.support.fleet import ROOT

_OPENAI = ["openai.resources.chat", "openai.resources.responses", "openai.resources.beta"]
_IMPORTS = {
    "pydantic_ai": ["pydantic_ai.models.openai", *_OPENAI],
    "langgraph": ["langchain.agents", "langchain_openai", *_OPENAI],
    "openai_agents": _OPENAI,
    "claude_agent_sdk": [],
}


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Fork:
    """As much of a `Popen` as a fleet uses."""

    def __init__(self, pid, args, log):
        self.pid, self.args, self.log, self.process, self.returncode = pid, args, log, psutil.Process(pid), None

    def poll(self):
        self.returncode = -1 if has_ended(self.process) else None
        return self.returncode

    def wait(self):
        self.process.wait()


class Forks:
    def __init__(self, library):
        self.library = library
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._parent = subprocess.Popen([sys.executable, "-m", __name__, library], cwd=ROOT, env=environment, **pipes)

    def spawn(self, fleet, *argv, **env):
        """Stands in for `Fleet.spawn`."""
        log = fleet.folder / f"process-{len(fleet.processes)}.log"
        log.touch()
        print(
            json.dumps([argv[2:], str(fleet.folder), os.environ | env, str(log)]), file=self._parent.stdin, flush=True
        )
        fleet.processes.append(Fork(int(self._parent.stdout.readline()), [sys.executable, *argv], log))
        return fleet.processes[-1]

    def close(self):
        self._parent.communicate()


def _become_worker(arguments, folder, environment, log):
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = ["depute", *arguments]
    import_module("depute.cli").main()
    sys.exit()


if __name__ == "__main__":
    for module in (f"depute.integrations.{sys.argv[1]}", "depute.cli", "celery.apps.worker", *_IMPORTS[sys.argv[1]]):
        import_module(module)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for line in sys.stdin:
        if not (pid := os.fork()):
            _become_worker(*json.loads(line))
        print(pid, flush=True)
