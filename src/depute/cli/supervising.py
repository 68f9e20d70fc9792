"""`depute dev`: keeps a few processes running together, and stops them in order."""

import os
import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from queue import Empty, SimpleQueue

from depute.printing import note
from depute.records.errors import DeputeError
from depute.workers.processes import Tethered

_LOOK_SECONDS = 0.1


def supervise(commands: Mapping[str, Sequence[str]], redis_url: str) -> None:
    """Runs `depute` with each of the arguments, until a signal comes or one of them exits."""
    signals: SimpleQueue[int] = SimpleQueue()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: signals.put(received))

    def is_signalled() -> bool:
        with suppress(Empty):
            return bool(signals.get(timeout=_LOOK_SECONDS))
        return False

    with ExitStack() as stack:
        children = {}
        for name, arguments in commands.items():
            argv = [sys.executable, "-P", "-m", "depute", *arguments]
            child = Tethered(argv, env=os.environ | {"DEPUTE_REDIS_URL": redis_url})
            stack.callback(child.stop)
            children[name] = child.process
        while not is_signalled():
            for name, process in children.items():
                if process.poll() is not None:
                    raise DeputeError(f"{name} exited with code {process.returncode}, so everything stops")

        for process in children.values():
            process.terminate()
        with suppress(OSError):  # the terminal may be gone
            note("depute: stopping once running work has ended; Ctrl-C again leaves it for the next start")
        while any(process.poll() is None for process in children.values()):
            if is_signalled():
                for process in children.values():
                    process.send_signal(signal.SIGQUIT)
