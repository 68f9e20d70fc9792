"""How long the dashboard's pages take in Chromium: `python -m bench.pages [ATTEMPTS] [FOLDER FOR SCREENSHOTS]`.

It prints one JSON line, and its progress to stderr.

A page is `shown` once the browser has painted it with its data, and `whole` once no search, count or sum
is under way beside it. Each is timed from the change of address, in a dashboard that is already open.
"""

import asyncio
import json
import os
import shutil
import statistics
import sys
import time
from pathlib import Path
from typing import Any

from playwright.async_api import Page, async_playwright

from bench.engine import Bench
from bench.lab import Lab, free_port
from depute.tasks.core.unwrapping import unwrap

SESSION, TENANTS, QUESTIONS, TURNS, ROUNDS = 1000, 20, 150, 60, 5
AIM_MS = 300
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
# Without an address, it times the loading of the document.
VISIT = """async (address) => {
  const frame = () => new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
  const page = () => document.querySelector(".page");
  const [before, began] = address ? [page(), performance.now()] : [null, 0];
  if (address) location.hash = address;
  do await frame();
  while (!page() || page() === before);
  const shown = performance.now() - began;
  while (page().querySelector("[aria-busy]")) await frame();
  const alert = document.querySelector("main [role=alert]");
  if (alert) throw new Error(alert.textContent);
  return [shown, performance.now() - began];
}"""


async def fill_lists(app: Any) -> None:
    """Questions, a chat with a queue, usage by tenant, and steps that wait for a limit."""
    await app.session("orders").delegate_many("asker", range(QUESTIONS))
    chat = app.session("chat", profile="chat")
    for number in range(TURNS):
        await (await chat.send(f"What is a lease? ({number})")).result()
    for text in ("Take your time.", "And a fence?"):
        await chat.send(text)
    for number in range(TENANTS):
        session = app.session(f"tenant {number}", metadata={"tenant": f"tenant-{number}"})
        await session.wait(await session.delegate_many("spender", [0] * (1 + number)))
    await session.delegate_many("spender", [3600] * 5)


async def fill(bench: Bench, count: int) -> dict[str, str]:
    """Half of the attempts are one session's. A tenth fail, a twentieth are paused, and as many are cancelled."""
    module, app = bench.module, bench.module.app
    old = app.session("old", metadata={"ticket": "É-1"})
    stepped, run = await old.delegate(module.steps, 5000), await old.start(module.looping, {"size": 200})
    await old.wait()
    first = await app.session("big").delegate(module.echo, 0)
    for index, start in enumerate(range(0, count * 9 // 10, SESSION)):
        session = app.session("big" if start < count // 2 else f"s{index}")
        size, options = min(SESSION, count * 9 // 10 - start), {"metadata": {"tenant": f"tenant-{index % TENANTS}"}}
        attempts = await session.delegate_many("echo", range(size - size // 9), **options)
        await session.wait([*attempts, *await session.delegate_many("flaky", range(size // 9), **options)])
    await unwrap(app).store.pause(name="limited", paused=True)
    for name in ("queued", "cancelled"):
        await app.session(name).delegate_many(module.limited, range(count // 20))
    await app.session("cancelled").cancel()
    while await bench.inspector.search(session_id="cancelled", status="open").count():
        await asyncio.sleep(0.1)
    await fill_lists(app)
    return {"attempt": stepped.id, "run": run.id, "first": first.id}


def addresses(attempt: str, run: str, first: str) -> dict[str, str]:
    return {
        "overview": "/",
        "attempts": "/attempts",
        "open": "/attempts?status=open",
        "workflows": "/attempts?kind=workflow",
        "name and status": "/attempts?name=echo&status=completed",
        "completed tile": "/attempts?status=completed&kind=job&ended_since=1h",
        "common metadata": "/attempts?meta=tenant=tenant-3",
        "rare metadata": "/attempts?meta=ticket=É-1",
        "common error type": "/attempts?error_type=RateLimitError",
        "absent error type": "/attempts?error_type=OSError",
        "rare text": "/attempts?text=é-1",
        "id in a large session": f"/attempts?session_id=big&text={first}",
        "failures": "/failures",
        "questions": "/questions",
        "schedules": "/schedules",
        "limits": "/limits",
        "usage": "/usage?by=tenant",
        "large session": "/sessions/big",
        "conversation": "/sessions/chat",
        "attempt": f"/attempts/{attempt}",
        "run": f"/runs/{run}",
    }


async def time_page(page: Page, url: str, address: str | None) -> dict[str, int]:
    rounds = []
    for _ in range(ROUNDS):
        if address:
            await page.evaluate(VISIT, "/nowhere")
        else:
            await page.goto("about:blank")
            await page.goto(url, wait_until="commit")
        rounds.append(await asyncio.wait_for(page.evaluate(VISIT, address), 300))
    shown, whole = zip(*rounds, strict=True)
    medians = {"shown_ms": round(statistics.median(shown)), "whole_ms": round(statistics.median(whole))}
    return medians | {"slowest_shown_ms": round(max(shown))}


async def measure(lab: Lab, count: int, folder: Path | None) -> dict[str, object]:
    bench, port, began = Bench(lab), free_port(), time.monotonic()
    url = f"http://127.0.0.1:{port}"
    lab.python("-m", "depute", "serve", "--port", port)
    for role in ("worker", "beat"):
        lab.python("-m", "depute", "-A", "bench.pages_app:app", role)
    lab.until_succeeds(sys.executable, "-m", "depute", "health", "--worker", "--beat")
    places = addresses(**await fill(bench, count))
    lab.until_succeeds(sys.executable, "-m", "depute", "health", "--url", url)
    filled = time.monotonic()
    async with async_playwright() as playwright:
        binary = os.environ.get("CHROMIUM") or shutil.which("chromium")
        page = await (await playwright.chromium.launch(executable_path=binary, args=FLAGS)).new_page()
        opening, times = await time_page(page, url, None), {}
        for name, address in places.items():
            times[name] = await time_page(page, url, address)
            print(name, times[name], file=sys.stderr)
            if folder:
                await page.screenshot(path=folder / f"{name}.png", full_page=True)
    return {
        "attempts": sum((await bench.inspector.fleet()).counts.values()),
        "load_average": round(os.getloadavg()[0], 1),
        "seconds": {"filling": round(filled - began), "timing": round(time.monotonic() - filled)},
        "over_the_aim": [name for name, one in times.items() if one["shown_ms"] > AIM_MS],
        "opening": opening,
        "pages": times,
    }


if __name__ == "__main__":
    count, folder = int(sys.argv[1]) if sys.argv[1:] else 100_000, Path(sys.argv[2]) if sys.argv[2:] else None
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
    with Lab() as lab:
        print(json.dumps(asyncio.run(measure(lab, count, folder))))
