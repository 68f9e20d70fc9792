"""Rules about the Lua as a whole."""

import re
from pathlib import Path

from depute.records.settings import Settings
from depute.store.scripts import build

ROOT = Path(__file__).parents[2]
LUA = ROOT / "store" / "lua"


def test_the_architecture_page_lists_exactly_the_keys_that_the_store_names():
    named = re.findall(r'= p \.\. "([^"]+)"', (LUA / "lib" / "keys.lua").read_text())
    key_map = (ROOT / "docs" / "architecture.md").read_text().partition("## Key map")[2]
    listed = re.findall(r"^\| `([a-z_-]+:?)[^`]*` \|", key_map, re.MULTILINE)
    assert named
    assert sorted(listed) == sorted(named)


def test_no_script_scans_the_keyspace_and_only_the_key_map_knows_the_prefix():
    sources = {path.name: path.read_text() for path in LUA.rglob("*.lua")}
    assert [name for name, source in sources.items() if re.search(r'"(KEYS|SCAN)"', source)] == []
    assert [name for name, source in sources.items() if "KEYS[" in source] == ["keys.lua"]


def test_a_built_script_defines_every_member_that_it_names_and_no_module_that_it_cannot_reach():
    modules = {path.stem for path in (LUA / "lib").glob("*.lua")} | {"settings"}
    for path in LUA.glob("*.lua"):
        source = re.sub(r"(?m)(^| )--.*", "", build(path.stem, Settings()).source)
        tables = dict(re.findall(r"(?s)local module_(keys|settings) = (.*?)\nend\)\(\)", source))
        for owner, member in set(re.findall(r"(?<![\w.])(\w+)\.(\w+)", source)):
            if owner in tables:
                assert f"\n  {member} = " in tables[owner], (path.name, owner, member)
            elif owner in modules and f"function {owner}.{member}(" in (LUA / "lib" / f"{owner}.lua").read_text():
                assert f"function {owner}.{member}(" in source, (path.name, owner, member)
    assert "module_gates" not in build("write_entry", Settings()).source
