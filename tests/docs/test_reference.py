import json
import re

import pytest
from typer.main import get_command

import depute
from depute.cli import build
from depute.records.settings import Settings
from depute.tasks.core.unwrapping import unwrap
from tests.docs.pages import PAGES, blocks, execute
from tests.docs.shell import Shell, commands
from tests.support.fleet import ROOT


def test_the_settings_page_lists_every_setting_with_its_own_description():
    rows = re.findall(r"^\| `(\w+)` \| .+ \| (.+) \|$", (ROOT / "docs/reference/settings.md").read_text(), re.MULTILINE)
    assert rows == [(name, " ".join(field.description.split())) for name, field in Settings.model_fields.items()]


def test_the_api_page_names_every_export():
    page = (ROOT / "docs/reference/api.md").read_text()
    assert [name for name in depute.__all__ if not re.search(rf"\b{name}\b", page)] == []


def test_the_command_line_page_lists_every_command_with_its_options():
    rows = re.findall(r"^\| \[`(\w+).*?\) \|(.*?)\|", (ROOT / "docs/reference/cli.md").read_text(), re.MULTILINE)
    real = {
        name: [option for parameter in command.params for option in parameter.opts if option.startswith("--")]
        for name, command in get_command(build()).commands.items()
    }
    assert {name: options.replace("`", "").split() for name, options in rows} == real


async def test_the_settings_page_sets_the_same_in_code_and_in_the_environment(monkeypatch):
    in_code = unwrap((await execute(blocks("docs/reference/settings.md"), {}))["app"]).settings
    for variable in blocks("docs/reference/settings.md", "sh")[0].split()[1:]:
        monkeypatch.setenv(*variable.split("="))

    assert (in_code.namespace, in_code.retention_seconds) == ("shop", 30 * 86_400)
    assert unwrap(depute.Depute()).settings.model_dump() == in_code.model_dump()


async def test_the_api_pages_example_prints_what_the_page_says(fleet):
    process = fleet.spawn("-c", *blocks("docs/reference/api.md"))

    assert await fleet.until_exited(process) == 0
    assert [process.log.read_text()] == blocks("docs/reference/api.md", "text")


@pytest.mark.heavy
async def test_the_first_examples_of_the_command_line_and_of_http_print_their_results(fleet):
    (fleet.folder / "agents.py").write_text(*blocks("docs/reference/cli.md"))
    dev, delegate, ps = commands(blocks("docs/reference/cli.md", "sh")[0])
    serve, post, wait = commands(blocks("docs/reference/http.md", "sh")[0])
    shell = Shell(fleet)
    await shell.start(dev)
    await shell.start(serve)
    await shell.until_healthy()

    assert (await shell.run(delegate)).endswith("\nnotes on fencing\n")
    assert re.search(r"^att_\w+ +researcher +cli +completed", await shell.run(ps), re.MULTILINE)
    posted, [result] = json.loads(await shell.run(post)), json.loads(await shell.run(wait))
    assert (result["attempt_id"], result["output"]) == (posted["attempt_id"], "notes on fencing")


@pytest.mark.parametrize("page", ["architecture", "replay", "leases", "dispatch", "delivery", "store"])
def test_a_design_page_names_only_files_scripts_and_code_that_exist(page):
    text = (ROOT / f"docs/design/{page}.md").read_text().partition("## Key map")[0]
    files = re.findall(r"`([\w/]+(?:\.py|\.lua|/))`", text)
    scripts = [f"store/lua/{name}.lua" for name in re.findall(r"script\s`(\w+)`", text)]
    folders = ROOT, ROOT / "src/depute", ROOT / "store/lua/lib"
    sources = [
        path
        for folder in ("src", "store", "tasks", "workers")
        for path in (ROOT / folder).rglob("*")
        if path.suffix in (".py", ".lua")
    ]
    known = {word for path in sources for word in (path.stem, *re.findall(r"\w+", path.read_text()))}
    code = [name for name in re.findall(r"`([\w.]+)`", text) if name not in files]

    assert files and code
    assert [name for name in files + scripts if not any((folder / name).exists() for folder in folders)] == []
    assert [name for name in code if not known.issuperset(name.split("."))] == []


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = (ROOT / page).parent / path if path else ROOT / page
    if not anchor or not target.exists():
        return target.exists()
    headings = re.findall(r"^#+ (.+)", target.read_text(), re.MULTILINE)
    return anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_every_link_between_pages_leads_to_a_file_and_its_heading():
    links = [
        (page, link) for page in PAGES for link in re.findall(r"\]\((?!https?:)([^)]+)", (ROOT / page).read_text())
    ]
    assert links
    assert [link for link in links if not leads_somewhere(*link)] == []
