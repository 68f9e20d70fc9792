"""Renders what a command writes to its terminal."""

import re
from collections.abc import Iterable
from contextlib import suppress

import pyte

from depute.records.turn_states import View
from depute.tasks.commands.process import COLUMNS, LINES


class Screen(pyte.Screen):
    def __init__(self) -> None:
        super().__init__(COLUMNS, LINES)
        self.answers: list[str] = []
        """To the program's queries, such as where the cursor is."""
        self._stream = pyte.Stream(self)

    def write_process_input(self, data: str) -> None:
        self.answers.append(data)

    def render(self, text: str) -> View:
        # pyte raises on sequences that it does not know, and then drops the rest of what it was fed.
        for piece in re.split("(?=\x1b)", text):
            try:
                self._stream.feed(piece)
            except Exception:
                with suppress(Exception):
                    self._stream.feed(re.sub(r"\A\x1b\[[0-?]*[ -/]*[@-~]", "", piece))
        lines = (self._line(row, range(COLUMNS)).rstrip() for row in range(LINES))
        return View("\n".join(lines).rstrip(), self._line(self.cursor.y, range(self.cursor.x)))

    def _line(self, row: int, columns: Iterable[int]) -> str:
        cells = self.buffer[row]
        return "".join([cells[column].data for column in columns])
