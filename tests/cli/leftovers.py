import psutil

from tests.support.waiting import until


def _is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def descendants(process):
    return psutil.Process(process.pid).children(recursive=True)


async def until_gone(processes):
    assert processes
    await until(lambda: not any(map(_is_running, processes)), "the end of every child process")
