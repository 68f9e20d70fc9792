"""Writes format-1-steps.jsonl, whose journals hold failed, denied and concurrent steps.

python -m tests.compatibility.write_format_1_steps
"""

import asyncio

from tests.compatibility.dumps import FORMAT_1_STEPS, dump
from tests.compatibility.write_format_1 import Writer, main


class StepsWriter(Writer):
    def __init__(self, fleet):
        super().__init__(fleet, "format_1_steps")

    async def write(self):
        worker = await self.worker(unload_seconds=1)
        for name, reason in {"failed_step": "sleep", "denied_step": "sleep", "suspended": "question"}.items():
            await self.add(name, name, until={"waiting_reason": reason, "owner_lease": None})
        for name in ("retried_step", "killed", "with_tools"):
            await self.add(name, name)
        await self.add("continuing", "echo", "wake up", session=self.app.session("continuing", profile="reply"))
        self.ids["run"] = (await self.chat.start("flow")).id
        for name in ("retried_step", "killed", "with_tools", "reply", "sibling"):
            await self.fleet.until_marked(f"stopped in {name}")
        self.kill(worker)
        await self.add("aliased", "aliased", self.work.Cleanup(dry_run=True))
        rows, (seconds, _) = dump(self.fleet.redis.url), self.fleet.redis.client.time()
        return [{"written_at": seconds * 1000, "ids": self.ids}, *rows]


if __name__ == "__main__":
    asyncio.run(main(StepsWriter, FORMAT_1_STEPS))
