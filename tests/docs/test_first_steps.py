"""The README's example and the tutorial, run as they are printed."""

import re
import signal

from tests.support.fleet import ROOT
from tests.support.waiting import until


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


async def test_the_readme_example_counts_its_words(fleet):
    process = fleet.spawn("-c", blocks("README.md", "python")[0])

    assert await fleet.until_exited(process) == 0
    assert process.log.read_text() == "6\n"


async def test_the_tutorial_ends_with_a_woken_parent(fleet):
    for name, source in zip(("agents.py", "chat.py"), blocks("docs/tutorial.md", "python"), strict=True):
        (fleet.folder / name).write_text(source)
    dev = fleet.spawn("-m", "depute", "-A", "agents:app", "dev")

    async def has_a_worker():
        listing = fleet.spawn("-m", "depute", "workers")
        await fleet.until_exited(listing)
        return "researcher" in listing.log.read_text()

    await until(has_a_worker)
    chat = fleet.spawn("chat.py", "fencing")

    assert await fleet.until_exited(chat) == 0
    assert [chat.log.read_text()] == blocks("docs/tutorial.md", "text")
    dev.send_signal(signal.SIGTERM)
    assert await fleet.until_exited(dev) == 0


def test_every_link_between_pages_leads_to_a_file():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
    links = [(page, target) for page in pages for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert links
    assert [(page.name, target) for page, target in links if not (page.parent / target).exists()] == []
