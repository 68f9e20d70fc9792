"""The guide to a chat for many tenants, followed from top to bottom."""

import json
import re

import pytest

from tests.docs.pages import blocks
from tests.docs.shell import Shell, commands
from tests.support.waiting import until

PAGE = "docs/guides/chat/multi-tenant.md"


@pytest.mark.heavy
async def test_a_tenants_refund_is_approved_and_counted(fleet, monkeypatch):
    monkeypatch.setenv("PYDANTIC_AI_NO_VERSION_CHECK", "1")
    (fleet.folder / "support.py").write_text(*blocks(PAGE))
    dev, uvicorn, curl, answer, usage, limits = commands(*blocks(PAGE, "sh"))
    shell = Shell(fleet)
    await shell.start(dev)
    await shell.start(uvicorn)

    reply = shell.spawn(curl)
    asked = await until(lambda: re.search(r"(ask_\w+).*Allow refund", reply.log.read_text()), "the question")
    await shell.run(answer.replace("QUESTION", asked[1]))

    assert await fleet.until_exited(reply) == 0
    chunks = [json.loads(line[6:]) for line in reply.log.read_text().splitlines() if line.startswith("data: {")]
    assert "Refunded for acme." in "".join(chunk.get("delta", "") for chunk in chunks)
    _headings, row = (await shell.run(usage)).splitlines()
    [tokens] = re.findall(r" acme +1 +2 +(\d+) ", row)  # one attempt, and two calls of the model
    assert f" {tokens} of 200000/d" in await shell.run(limits)
