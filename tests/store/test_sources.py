"""Rules about the Lua as a whole."""

import re
from pathlib import Path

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
