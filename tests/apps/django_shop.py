"""Subagents that use Django's ORM. The tests' own process loads this too, and must stay without Django."""

import gc
import json
import os

from depute import Depute
from tests.support.marks import gate, mark

app = Depute()

if "DJANGO_SETTINGS_MODULE" in os.environ:
    import django

    DATABASES = {"default": json.loads(os.environ["DATABASE"])}
    INSTALLED_APPS = ["django.contrib.contenttypes"]
    django.setup()
    from django.contrib.contenttypes.models import ContentType as Row
    from django.db import connection, transaction

    gc.disable()  # or it would close the connections of threads that have ended


async def pause(name):
    mark(name)
    await gate(name)


@app.subagent()
def create(ctx) -> None:
    with connection.schema_editor() as editor:
        editor.create_model(Row)
    Row.objects.bulk_create(Row(app_label="shop", model=str(number)) for number in range(5))


@app.subagent()
async def count(ctx) -> int:
    return await Row.objects.acount()


@app.subagent()
async def count_twice(ctx, name: str) -> int:
    before = await ctx.step("before", Row.objects.acount)
    await pause(name)
    return before + await ctx.step("after", Row.objects.acount)


@app.subagent()
def count_twice_blocking(ctx, name: str) -> int:
    before = ctx.step("before", Row.objects.count)
    ctx.step("pause", pause, name)
    return before + ctx.step("after", Row.objects.count)


@app.subagent()
async def count_in_threads(ctx) -> int:
    return sum([await ctx.step(f"count {n}", Row.objects.count) for n in range(20)])


@app.subagent()
async def iterate(ctx, name: str) -> int:
    rows = 0
    async for _ in Row.objects.aiterator(chunk_size=1):
        await ctx.step(f"row {rows}", pause, name)
        rows += 1
    return rows


@app.subagent()
def roll_back(ctx) -> list[int]:
    with transaction.atomic():
        ctx.step("delete", lambda: Row.objects.all().delete()[0])
        inside = ctx.step("count", Row.objects.count)
        transaction.set_rollback(True)
    return [inside, Row.objects.count()]
