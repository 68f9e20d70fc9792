"""The dashboard in Chromium, beside a real server and a real worker."""

import asyncio
import os
import shutil
import signal
from urllib.parse import quote

import pytest
from playwright.async_api import async_playwright, expect

from depute import Worktree
from tests.support.waiting import PATIENCE, until
from tests.tasks.commands.repositories import make_repo
from tests.web.conftest import serve

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(300)]

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
MARKUP = "<img src=x onerror=\"window.ran=1\"><script>window.ran=1</script><a href='javascript:1'>x</a>"
expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture
async def page():
    """It fails the test if a script raises, breaks the policy, or asks anything of another host."""
    binary = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert binary, "these tests need Chromium: install it, or set CHROMIUM to its path"
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=binary, args=FLAGS)
        page, faults = await browser.new_page(), []
        page.set_default_timeout(PATIENCE * 1000)
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Security Policy" in message.text and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url))
        yield page
        await browser.close()
    assert faults == []


@pytest.fixture
def module(fleet):
    return fleet.load("web", lease_seconds=6)


@pytest.fixture
async def url(fleet, module):
    return (await asyncio.gather(serve(fleet), fleet.worker()))[0]


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def press(place, name):
    return place.get_by_role("button", name=name, exact=True).click()


async def test_an_operator_watches_live_output_steers_and_cancels(page, module, url):
    await page.goto(f"{url}#/attempts")
    await expect(page.get_by_text("No attempts yet")).to_be_visible()
    attempt = await module.app.session("s").delegate(module.talker)
    await page.get_by_role("link", name="talker").click()
    await expect(page.locator("#output")).to_have_text("first line")

    await press(page, "Steer")
    await page.get_by_label("Message").fill("go left")
    await press(page, "Send")
    await expect(page.locator("#output")).to_have_text("first line\nheard go left")

    await press(page, "Cancel attempt")
    await page.get_by_label("Reason").fill("wrong way")
    await press(page.get_by_role("dialog"), "Cancel attempt")
    await expect(card(page, "Cancelled")).to_contain_text("wrong way")
    await expect(card(page, "Timeline")).to_contain_text("Generation 1")
    assert (await attempt.record()).cancellation_reason == "wrong way"


async def test_an_operator_unpauses_and_answers_and_typing_outlasts_a_refresh(page, module, url):
    await page.goto(url)
    row, session = card(page, "Queues").get_by_role("row").filter(has_text="asker"), module.app.session("s")
    await press(row, "Pause")
    await expect(row).to_contain_text("paused")
    attempt = await session.delegate(module.asker, "Shall I?")
    assert (await attempt.record()).waiting_reason == "paused"
    await press(row, "Unpause")

    await press(card(page, "Needs a person"), "Yes")
    await page.get_by_label("region").select_option("west")
    await page.get_by_label("replicas").fill("1")
    await session.delegate(module.elsewhere)
    await expect(card(page, "Needs a person")).to_contain_text("1 attempt of elsewhere cannot start")
    await page.keyboard.type("2")
    await press(page, "Answer")

    assert await attempt.result(PATIENCE) == module.Placement(region="west", replicas=12)


async def test_an_operator_restores_a_checkpoint_with_overrides_and_resumes_it(page, module, url):
    run = await module.app.session("s").start(module.essay, {"topic": "cats"})
    await page.goto(f"{url}#/attempts?kind=workflow")
    await page.get_by_role("link", name="essay").click()
    await expect(page.locator(".node.success")).to_have_count(2)
    await expect(page.get_by_label("Checkpoint 2")).to_contain_text("polish on cats")

    await press(page.get_by_label("Checkpoint 1"), "Restore")
    dialog = page.get_by_role("dialog")
    await page.get_by_label("Overrides").fill('{"topik": "dogs"}')
    await press(dialog, "Restore")
    await expect(dialog.get_by_role("alert")).to_contain_text("topik")
    await page.get_by_label("Overrides").fill('{"topic": "dogs"}')
    await press(dialog, "Restore")

    await expect(card(page, "Details")).to_contain_text(f"{run.id}, checkpoint 1")
    await expect(page.locator(".node.pending")).to_contain_text("polish")
    await press(page, "Resume")
    await press(page, "Resume run")
    await expect(card(page, "Exports")).to_contain_text('"draft on cats", "polish on dogs"')


async def test_an_operator_recovers_a_run_whose_worker_was_killed(page, fleet, module, url):
    run = await module.app.session("s").start(module.payment)
    os.kill(await fleet.until_marked("charge"), signal.SIGKILL)
    fleet.open_gate("charge")
    await fleet.worker()
    await page.goto(url)

    await card(page, "Needs a person").get_by_role("link", name="payment").click()
    await press(page, "Resume")
    await press(page, "Run it again")

    await expect(page.locator(".node.success")).to_contain_text("charge")
    await run.result(PATIENCE)
    assert fleet.count("charge") == 2


async def test_markup_stays_text_on_every_page(page, module, url):
    session = module.app.session(MARKUP)
    echo = await session.delegate(module.echo, MARKUP, agent_id=MARKUP, metadata={"note": MARKUP})
    broken = await session.delegate(module.broken, MARKUP)
    run = await session.start(module.essay, {"topic": MARKUP})
    await session.wait()
    await session.delegate(module.asker, MARKUP)
    await until(session.questions)
    places = {
        "/": ["Needs a person", "Latest failures"],
        f"/sessions/{quote(MARKUP, safe='')}": ["Agent tree"],
        f"/attempts/{echo.id}": ["Result", "Output", "Timeline", "Input", "Details"],
        f"/attempts/{broken.id}": ["Error", "Traceback"],
        f"/runs/{run.id}": ["Checkpoints", "Exports"],
    }

    for address, titles in places.items():
        await page.goto(f"{url}#{address}")
        for title in titles:
            await expect(card(page, title)).to_contain_text("<script>window.ran=1</script>")
        assert await page.locator("main :is(img, script, a:not([href^='#/']))").count() == 0
        assert await page.evaluate("() => window.ran") is None
    await page.get_by_role("searchbox").fill(MARKUP)
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
    assert await page.evaluate("() => { try { document.body.innerHTML = 'x' } catch { return true } }")


async def test_the_page_asks_for_a_token_and_rides_out_an_outage_of_redis(page, fleet, module):
    url = await serve(fleet, DEPUTE_TOKEN="a-token-that-may-write", DEPUTE_READ_TOKEN="a-token-that-only-reads")
    attempt = await module.app.session("s").delegate(module.echo, "a")
    await page.goto(f"{url}#/attempts/{attempt.id}")

    await expect(page.get_by_label("Token")).to_be_visible()
    await expect(page.get_by_text("offline")).to_have_count(0)
    for token, shown in (("wrong", "That token is not valid."), ("a-token-that-only-reads", "No live worker serves")):
        await page.get_by_label("Token").fill(token)
        await press(page, "Sign in")
        await expect(page.get_by_text(shown)).to_be_visible()
    await expect(page.get_by_role("button", name="Cancel attempt")).to_have_count(0)

    fleet.redis.kill()
    await expect(page.get_by_role("alert")).to_contain_text("Redis does not answer.")
    fleet.redis.start()
    await attempt.cancel("after the outage")
    await expect(card(page, "Cancelled")).to_contain_text("after the outage")
    await expect(page.get_by_role("alert")).to_have_count(0)


async def test_an_attempts_page_stands_while_the_object_store_is_away(page, fleet, bucket):
    module = fleet.load("bulky", blob_url=bucket.url)
    url = (await asyncio.gather(serve(fleet), fleet.worker()))[0]
    fleet.open_gate("a")
    attempt = await module.app.session("s").delegate(module.collector, "large " * 10_000)
    await until(lambda: len(bucket.paths()) == 2, "an input and a step's result")
    bucket.stop()

    await page.goto(f"{url}#/attempts/{attempt.id}")

    await expect(card(page, "Timeline")).to_contain_text("Generation 1")
    await expect(card(page, "Input")).to_contain_text("cannot use the object store")
    bucket.start()
    await expect(card(page, "Input")).to_contain_text("large large")


async def test_the_dashboard_names_the_machine_that_work_waits_for(page, fleet, tmp_path):
    session = fleet.load("coders").app.session("s")
    url, north = await asyncio.gather(serve(fleet), fleet.worker())
    attempt = await session.delegate("editor", "a", worktree=Worktree(make_repo(tmp_path / "repo", {"notes": ""})))
    await fleet.until_marked("a")
    await fleet.worker(DEPUTE_WORK_DIR=str(tmp_path / "elsewhere"))

    north.kill()

    waiting = f"Waiting for machine {(await attempt.record()).workspace.host}"
    await page.goto(url)
    await expect(card(page, "Needs a person")).to_contain_text(waiting)
    await page.goto(f"{url}#/attempts/{attempt.id}")
    await expect(page.get_by_text(f"{waiting}, which has its worktree.")).to_be_visible()
