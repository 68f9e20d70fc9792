"""Real worker and beat processes for one of the apps in tests/apps, and that app as a client."""

import contextlib
import importlib.util
import os
import signal
import subprocess
import sys
from pathlib import Path

from depute.tasks.core.unwrapping import unwrap
from depute.tasks.engine.inspection import Inspector
from tests.support.waiting import until

ROOT = Path(__file__).parents[2]


class Fleet:
    def __init__(self, redis, folder, monkeypatch):
        self.redis, self.folder, self.monkeypatch = redis, folder, monkeypatch
        self.processes = []
        self.modules = []
        monkeypatch.setenv("MARKS", str(folder / "marks"))
        monkeypatch.setenv("PYTHONPATH", str(ROOT))
        # Without cached bytecode, each process spends seconds compiling its dependencies.
        monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)

    def load(self, name, **settings):
        """Imports tests/apps/<name>.py afresh. The settings reach it, and its processes, through the environment."""
        for setting, value in ({"redis_url": self.redis.url, "lease_seconds": 2} | settings).items():
            self.monkeypatch.setenv(f"DEPUTE_{setting.upper()}", str(value))
        self.target = f"tests.apps.{name}:app"
        spec = importlib.util.find_spec(f"tests.apps.{name}")
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        self.modules.append(module)
        self.app = module.app
        return module

    def spawn(self, *argv, **env):
        """Runs `python *argv` in its own process group. Its output is in `process.log`."""
        log = self.folder / f"process-{len(self.processes)}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                [sys.executable, *map(str, argv)],
                cwd=self.folder,
                env=os.environ | env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        process.log = log
        self.processes.append(process)
        return process

    async def worker(self, *options, pool="asyncio", **env):
        """Starts `depute worker`, or `celery worker` on a stock pool, and waits for its first heartbeat."""
        if pool == "asyncio":
            process = self.spawn("-m", "depute", "-A", self.target, "worker", *options, **env)
        else:
            stock = ["--pool", pool, "--without-mingle", "--without-gossip", "-n", f"w{len(self.processes)}@test"]
            process = self.spawn("-m", "celery", "-A", f"{self.target}.celery", "worker", *stock, *options, **env)

        async def is_up():
            assert process.poll() is None, process.log.read_text()
            return any(worker.pid == process.pid for worker in (await self.inspector.fleet()).workers)

        await until(is_up, "the worker's heartbeat")
        return process

    def beat(self):
        return self.spawn("-m", "depute", "-A", self.target, "beat")

    @property
    def inspector(self):
        return Inspector(unwrap(self.app))

    def marks(self):
        """What the processes have passed to `tests.support.marks.mark`, as (text, pid) in order."""
        path = self.folder / "marks"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [(text, int(pid)) for text, _, pid in (line.rpartition(" ") for line in lines)]

    def count(self, text):
        return sum(marked == text for marked, _ in self.marks())

    async def until_marked(self, text, times=1):
        """Returns the pid that made that mark."""
        await until(lambda: self.count(text) >= times, f"the mark {text!r} ({times} times)")
        return [pid for marked, pid in self.marks() if marked == text][times - 1]

    def open_gate(self, name):
        """Lets `tests.support.marks.gate(name)` return."""
        (self.folder / f"marks.{name}").touch()

    async def until_exited(self, process):
        await until(lambda: process.poll() is not None, "the process's exit")
        return process.returncode

    def close(self):
        for process in self.processes:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            print(f"--- {' '.join(process.args[1:])}\n{process.log.read_text()[-4000:]}")
        for module in self.modules:
            if unwrap(module.app).is_linked:
                unwrap(module.app).link.close()
