"""Tells from what a command shows whether it is working or waiting for somebody."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from depute.records.executions import TurnState

Detectable = Literal["busy", "awaiting_input", "awaiting_approval"]
Patterns = Mapping[Detectable, Sequence[re.Pattern[str]]]

QUIET_SECONDS = 0.5
_LINES = 10
_YES_OR_NO = re.compile(r"(?i)\by(?:es)?[\])]? ?[/|,] ?[\[(]?no?\b[^\s\])]*[\])]*(?: ?[\[(]\w+[\])])?[\s?:>]*\Z")
_PROMPT = re.compile(r"(?:[>$#:?\u276f\u203a\u00bb]|\A\(\w+\))\s*\Z|\A\.\.\. \Z|\D% \Z")


class View(NamedTuple):
    text: str
    """The screen, or the end of what came through a pipe."""
    line: str
    """The line that the cursor is in, as far as the cursor."""


class Detection(NamedTuple):
    turn_state: TurnState
    explanation: str
    shown: str = ""
    """The text that the state was told from."""


def detect(view: View, patterns: Patterns, is_quiet: bool) -> Detection:
    lines = [line for line in view.text.splitlines() if line.strip()][-_LINES:]
    region = "\n".join(lines).rstrip()
    for state, choices in patterns.items():
        for pattern in choices:
            if match := pattern.search(region):
                start, end = region.rfind("\n", 0, match.start()) + 1, region.find("\n", match.end())
                return Detection(
                    state, f"it shows the pattern {pattern.pattern!r}", region[start : end if end > 0 else None]
                )
    # A question may have been printed with its line end, but so is the echo of its answer.
    question = view.line if view.line.strip() else region.rpartition("\n")[2]
    if _YES_OR_NO.search(question):
        return Detection("awaiting_approval", "it ends with a question of yes or no", question.strip())
    if not is_quiet:
        return Detection("busy", "it is printing")
    if _PROMPT.search(view.line):
        return Detection(
            "awaiting_input", f"it ends with a prompt, and was quiet for {QUIET_SECONDS} s", view.line.strip()
        )
    return Detection("unknown", f"it was quiet for {QUIET_SECONDS} s, and shows no prompt")
