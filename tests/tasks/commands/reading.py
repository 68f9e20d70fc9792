"""How the tests of commands look at output and at processes."""

import psutil
import redis

from depute.tasks.core.unwrapping import unwrap
from tests.support.waiting import until


async def text_of(attempt, **options):
    return "".join([page.text async for page in attempt.output(**options)])


async def until_printed(attempt, text):
    async def check():
        printed = await text_of(attempt, follow=False)
        return text in printed and printed

    return await until(check, f"the output {text!r}")


async def until_execution(session, **fields):
    async def check():
        records = (await session.executions.list()).records
        return next((r for r in records if all(getattr(r, name) == value for name, value in fields.items())), None)

    return await until(check, f"an execution with {fields}")


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def client_of(app):
    return redis.from_url(unwrap(app).store.url, decode_responses=True)
