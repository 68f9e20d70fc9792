"""The pages of an attempt and of a workflow run, in Chromium."""

# ruff: noqa: F811 (the tests take fixtures that are imported)

import asyncio
import json
import os
import re
import signal
import threading
from contextlib import AsyncExitStack

import pytest
from playwright.async_api import expect
from pydantic import BaseModel

from depute.store.store import key_prefix
from depute.web import create_app
from tests.support.rig import UNLOAD, replay
from tests.support.waiting import PATIENCE
from tests.tasks.workflows.conftest import client
from tests.web.conftest import listening, serve
from tests.web.test_dashboard import MARKUP, card, page, press  # noqa: F401 (a fixture)
from tests.web.test_timeline import fail, review_of

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(300)]

LONG = 2**53 + 1
READ_TOKEN = "a-token-that-only-reads"


@pytest.fixture
async def visit(rig, page):
    """Opens the page of one of the rig's attempts or runs."""
    async with AsyncExitStack() as stack:

        async def visit(work, **access):
            http = await stack.enter_async_context(listening(create_app(rig.app, **access)))
            await page.goto(f"{http.base_url}/#/{'runs' if work.id.startswith('run_') else 'attempts'}/{work.id}")

        yield visit
        await page.goto("about:blank")


def line(page, text):
    return page.get_by_role("treeitem").filter(has_text=text)


def selected(page):
    return page.get_by_role("treeitem", selected=True)


def detail(page):
    return page.get_by_label("The selected call")


async def copied(page, label):
    await page.context.grant_permissions(["clipboard-read"])
    await press(page, label)
    return await page.evaluate("() => navigator.clipboard.readText()")


async def test_a_page_of_5000_steps_opens_on_the_one_that_failed_and_works_by_keyboard(page, rig, visit):
    @rig.subagent()
    async def agent(ctx):
        async def publish():
            await ctx.step("upload", fail, "the bucket is full")

        for index in range(5000):
            await ctx.step(f"step {index}", asyncio.sleep, 0, index)
        await ctx.step("publish", publish)

    session = await rig.start()
    attempt = await session.delegate(agent)
    await session.wait()
    await visit(attempt)

    await expect(selected(page)).to_contain_text("upload")
    await expect(selected(page)).to_be_in_viewport()
    await expect(detail(page)).to_contain_text("RuntimeError: the bucket is full")
    await expect(card(page, "Timeline")).to_contain_text("5,002 steps")
    assert await page.get_by_role("treeitem").count() < 50

    await page.get_by_role("tree").focus()
    for key, name in (("ArrowLeft", "publish"), ("ArrowLeft", "publish"), ("ArrowUp", "step 4999"), ("Home", "step 0")):
        await page.keyboard.press(key)
        await expect(selected(page).locator(".name")).to_have_text(name)
        await expect(selected(page)).to_be_in_viewport()
    await expect(page.locator(".calls .name").nth(10)).to_have_text("step 10")
    await page.keyboard.press("End")
    await expect(selected(page)).to_have_attribute("aria-expanded", "false")


async def test_running_steps_are_live_and_overlap(page, rig, visit):
    @rig.subagent()
    async def agent(ctx):
        async def think():
            await rig.gate("think")
            await ctx.spend(tokens=1234, cost=0.0042)

        await asyncio.gather(ctx.step("think", think), ctx.step("search", rig.gate, "search"))

    await visit(await (await rig.start()).delegate(agent))
    await expect(line(page, "think")).to_contain_text("running")
    await expect(line(page, "search")).to_contain_text("running")

    rig.open("think")
    await expect(line(page, "think")).to_contain_text(re.compile(r"completed.*1,234\s*0\.0042"))
    think, search = [await line(page, name).locator("i").bounding_box() for name in ("think", "search")]
    assert think["y"] != search["y"]
    assert search["x"] < think["x"] + think["width"]


async def test_the_list_follows_the_running_step_until_the_reader_takes_over(page, rig, visit):
    @rig.subagent()
    async def agent(ctx):
        for gate in ("first", "second", "third"):
            for index in range(40):
                await ctx.step(f"before {gate[0]}{index}", asyncio.sleep, 0)
            await ctx.step(gate, rig.gate, gate)

    await visit(await (await rig.start()).delegate(agent))
    await expect(selected(page)).to_contain_text("first")
    rig.open("first")
    await expect(selected(page)).to_contain_text("second")
    await expect(selected(page)).to_be_in_viewport()

    await selected(page).click()
    rig.open("second")
    await expect(card(page, "Timeline")).to_contain_text("123 steps")
    await expect(selected(page)).to_contain_text("second")
    await expect(selected(page)).to_be_in_viewport()


async def test_a_takeover_is_marked(page, fleet):
    module = fleet.load("web", lease_seconds=6)
    url, _ = await asyncio.gather(serve(fleet), fleet.worker())
    await page.goto(f"{url}#/attempts/{(await module.app.session('s').delegate(module.stepper)).id}")
    await expect(line(page, "held")).to_contain_text("running")

    os.kill(await fleet.until_marked("held"), signal.SIGKILL)
    fleet.open_gate("held")
    await fleet.worker()

    await expect(line(page, "takeover")).to_contain_text("Generation 2, after a lost worker")
    await expect(line(page, "held")).to_contain_text("completed")
    await expect(page.locator(".stretch")).to_have_text(["Generation 1", "Generation 2"])


async def test_a_divergence_is_marked(page, rig, visit):
    @rig.subagent()
    async def agent(ctx):
        await ctx.step("read", str, ctx.generation)
        await ctx.ask("Go on?")

    session = await rig.start(unload_seconds=UNLOAD)
    attempt = await session.delegate(agent)
    await replay(session, attempt)
    await visit(attempt)

    await expect(line(page, "diverged")).to_contain_text("Its replay took another path")


async def test_a_value_opens_whole_is_copied_and_keeps_its_digits(page, rig, visit):
    text = "".join(f"line {index}\n" for index in range(20_000))

    @rig.subagent()
    async def agent(ctx, number: int):
        await ctx.step("long", str, text)
        await ctx.step("number", lambda: {"id": number})
        return [number, await ctx.ask("Which?", int, data=number)]

    attempt = await (await rig.start()).delegate(agent, LONG)
    await visit(attempt)
    await expect(card(page, "Needs a person")).to_contain_text(str(LONG))
    await card(page, "Needs a person").locator("input").fill(str(-LONG - 2))
    await press(page, "Answer")
    assert await attempt.result(PATIENCE) == [LONG, -LONG - 2]

    await expect(card(page, "Result")).to_contain_text(f"{LONG}, {-LONG - 2}")
    await expect(card(page, "Input")).to_contain_text(str(LONG))
    await line(page, "number").click()
    await expect(detail(page)).to_contain_text(f'"id": {LONG}')
    assert json.loads(await copied(page, "Copy the call's value")) == {"id": LONG}

    await line(page, "long").click()
    await expect(detail(page)).to_contain_text("line 9999")
    assert await copied(page, "Copy the call's value") == text
    await detail(page).get_by_role("button", name="more characters").click()
    await expect(detail(page)).to_contain_text("line 19999")


async def test_an_operator_retries_retries_from_a_step_and_exports(page, rig, visit):
    @rig.subagent()
    async def agent(ctx):
        await ctx.step("fetch", rig.mark, "fetch")
        await ctx.step("draft", rig.mark, "draft")
        await ctx.step("send", lambda: rig.is_open("mended") or fail("refused"))

    attempt = await (await rig.start()).delegate(agent)
    await visit(attempt)
    await expect(selected(page)).to_contain_text("send")
    async with page.expect_download() as saving:
        await press(page, "Export")
    assert "/draft" in json.loads((await (await saving.value).path()).read_text())["journal"]

    rig.open("mended")
    await press(page, "Retry")
    await expect(page.get_by_role("dialog")).to_contain_text("will wake the parent")
    await press(page.get_by_role("dialog"), "Retry")
    await expect(card(page, "Details")).to_contain_text(f"Retry of{attempt.id}")
    await expect(card(page, "Result")).to_be_visible()
    await expect(line(page, "draft")).to_contain_text("kept from earlier")
    assert rig.marks == ["fetch", "draft"]

    await line(page, "draft").click()
    await press(page, "Retry from this step")
    await press(page.get_by_role("dialog"), "Retry")
    await rig.until_marked("draft", 2)
    assert rig.marks == ["fetch", "draft", "draft"]

    await visit(attempt)
    await expect(page.get_by_text("It was retried as")).to_be_visible()
    await expect(page.get_by_role("button", name="Retry")).to_have_count(0)


async def test_output_holds_still_while_it_is_read(page, rig, visit):
    async def top_line():
        return await page.locator("#output").evaluate(
            """(box) => {
              const { x, y } = box.getBoundingClientRect();
              const { offsetNode, offset } = document.caretPositionFromPoint(x + 20, y + 40);
              return offsetNode.data.slice(offset, offset + 30);
            }"""
        )

    @rig.subagent()
    async def agent(ctx):
        for batch in range(3):
            await rig.gate(batch)
            await ctx.log("".join(f"{batch}.{index} {'.' * 50}\n" for index in range(3000)))
        await rig.gate("end")

    rig.open(0)
    await visit(await (await rig.start()).delegate(agent))
    output = page.locator("#output")
    await expect(output).to_contain_text("0.2999")
    await output.scroll_into_view_if_needed()
    await output.evaluate("(box) => box.scrollTo(0, 20000)")
    before = await top_line()

    rig.open(1)
    await expect(output).to_contain_text("1.2999")
    assert await top_line() == before

    await press(page, "Go to the end")
    await output.evaluate("(box) => getSelection().setBaseAndExtent(box.firstChild, 100, box.firstChild, 130)")
    chosen = await page.evaluate("() => String(getSelection())")
    rig.open(2)
    await expect(page.get_by_role("button", name="Go to the end")).to_be_visible()
    assert await page.evaluate("() => String(getSelection())") == chosen
    await page.evaluate("() => getSelection().removeAllRanges()")
    await expect(output).to_contain_text("2.2999")


async def test_output_follows_its_end_after_the_window_has_narrowed(page, rig, visit):
    @rig.subagent()
    async def agent(ctx):
        await ctx.log(f"{'word ' * 20}\n" * 100)
        await rig.gate("more")
        await ctx.log("the end")

    await visit(await (await rig.start()).delegate(agent))
    output = page.locator("#output")
    await expect(output).to_contain_text("word")
    await page.set_viewport_size({"width": 375, "height": 740})
    rig.open("more")

    await expect(output).to_contain_text("the end")
    assert await output.evaluate("(box) => box.scrollHeight - box.scrollTop - box.clientHeight") < 8


async def test_a_run_shows_each_branch_and_its_final_state(page, rig, visit):
    review = review_of(rig)
    await visit(await (await rig.start()).start(review))
    await expect(line(page, "b.py").last).to_contain_text("running")

    rig.open("b.py")
    await expect(line(page, "fan-out")).to_contain_text("2 completed, 1 failed")
    await expect(selected(page)).to_contain_text("check[1] b.py")
    await expect(detail(page)).to_contain_text("b.py does not parse")

    rig.open("mended")
    await press(page, "Resume")
    await press(page, "Resume run")
    await expect(card(page, "Final state")).to_contain_text('"read a.py", "read b.py", "read c.py"')
    await expect(line(page, "fan-out")).to_contain_text("3 completed")
    await press(page.get_by_label("Checkpoint 0"), "State")
    await expect(card(page, "State")).to_contain_text('"notes": []')


class Order(BaseModel):
    number: int = 0


async def test_a_restore_warns_that_it_wakes_the_parent_need_not_and_keeps_an_overrides_digits(page, rig, visit):
    flow = rig.app.workflow("flow", Order)
    flow.node(name="only")(lambda ctx, state: None)
    run = await (await rig.start()).start(flow)
    await visit(run)

    await press(page.get_by_label("Checkpoint 0"), "Restore")
    await expect(page.get_by_role("dialog")).to_contain_text("will wake the parent session")
    await page.get_by_label("When it ends").select_option(label="Tell nobody")
    await page.get_by_label("Overrides").fill(f'{{"number": {LONG}}}')
    await press(page.get_by_role("dialog"), "Restore")
    await expect(card(page, "Details")).to_contain_text("Restored from")
    await press(page, "Resume")
    await press(page, "Resume run")

    await expect(card(page, "Final state")).to_contain_text(str(LONG))
    copy = (await rig.records())[-1]
    assert (copy.notify, json.loads(copy.result_ref.content)) == ("none", {"number": LONG})


async def test_a_cancelled_blocking_node_is_running_and_then_uncertain_and_resume_asks_first(page, rig, visit):
    flow, gate = rig.app.workflow("flow", Order), threading.Event()
    flow.node(name="pay")(lambda ctx, state: gate.wait(rig.mark(PATIENCE)) and None)
    run = await (await rig.start(cancel_grace_seconds=600)).start(flow)
    await rig.until_marked(PATIENCE)
    await visit(run)

    await run.cancel()
    await expect(page.get_by_text("once its running nodes have stopped")).to_be_visible()
    await expect(page.locator(".node.running")).to_contain_text("pay")
    await expect(page.get_by_role("button", name="Resume")).to_have_count(0)

    with client(rig.app) as store:
        store.zadd(f"{key_prefix('default')}timers", {f"grace:{(await run.status()).attempt_id}": 0}, xx=True)
    await expect(page.locator(".node.uncertain")).to_contain_text("pay")
    await press(page, "Resume")
    await expect(page.get_by_role("dialog")).to_contain_text("pay may have had its effect")
    assert len(rig.marks) == 1
    gate.set()


@pytest.mark.parametrize("scheme", ["light", "dark"])
async def test_on_a_phone_markup_stays_text_nothing_overflows_and_a_reader_has_no_control(page, rig, visit, scheme):
    @rig.subagent()
    async def agent(ctx):
        await ctx.callback_url("done")
        await ctx.step(MARKUP, fail, MARKUP)

    review = review_of(rig)
    session = await rig.start(public_url="http://127.0.0.1:1")
    attempt, run = await session.delegate(agent), await session.start(review, {"files": [MARKUP, "b.py"]})
    rig.open("b.py")
    await session.wait()
    await page.set_viewport_size({"width": 375, "height": 700})
    await page.emulate_media(color_scheme=scheme)

    for work, controls in ((attempt, "Retry|Export"), (run, "Resume|Restore")):
        await visit(work, read_token=READ_TOKEN)
        await page.get_by_label("Token").fill(READ_TOKEN)
        await press(page, "Sign in")
        await line(page, "<script>").last.click()
        await expect(detail(page).locator("pre")).to_contain_text("<script>window.ran=1</script>")
        await expect(page.get_by_role("button", name=re.compile(controls))).to_have_count(0)
        assert await page.locator("main :is(img, script)").count() == 0
        assert await page.evaluate("() => document.documentElement.scrollWidth") <= 375
