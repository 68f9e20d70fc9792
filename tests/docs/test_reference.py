import re

import depute
from depute.records.settings import Settings
from tests.support.fleet import ROOT


def test_the_settings_page_lists_every_setting_with_its_own_description():
    rows = re.findall(r"^\| `(\w+)` \| .+ \| (.+) \|$", (ROOT / "docs/settings.md").read_text(), re.MULTILINE)
    assert rows == [(name, " ".join(field.description.split())) for name, field in Settings.model_fields.items()]


def test_the_api_page_names_every_export():
    page = (ROOT / "docs/api.md").read_text()
    assert [name for name in depute.__all__ if not re.search(rf"\b{name}\b", page)] == []
