import io
import json
from contextlib import redirect_stdout

import pytest

from depute.printing import as_text, print_text


def printed(value, encoding):
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), encoding, "backslashreplace")) as out:
        print_text(as_text(value))
    return out.buffer.getvalue().decode(encoding)


@pytest.mark.parametrize(("text", "encoding"), [("Zoë 🙂", "ascii"), ("Zoë 🙂", "latin-1"), ("\x7f\x9b", "utf-8")])
def test_a_structured_result_is_printed_as_valid_json_in_any_locale(text, encoding):
    assert json.loads(printed({"who": text}, encoding)) == {"who": text}


def test_what_the_locale_can_show_is_not_escaped():
    assert "Zoë 🙂" in printed({"who": "Zoë 🙂"}, "utf-8")
