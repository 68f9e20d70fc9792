"""Turns what a command prints into captures of its record: text, screen and turn state."""

import asyncio
import codecs
import time
from collections.abc import Callable
from typing import Any

from depute.records.commands import CommandSpec
from depute.records.plain import plain
from depute.records.redaction import Redactor
from depute.records.turn_states import QUIET_SECONDS, Detection, View, detect
from depute.tasks.commands.overflow import Overflow
from depute.tasks.commands.writers import Writer, keep_end
from depute.tasks.core.threads import call
from depute.tasks.engine.owner import Owner

# Rendering is slow, so of a flood the screen gets only the end, and at most this share of the time.
_RENDERED_BYTES = 2**16
_RENDERING_SHARE = 0.2
_VIEWED_BYTES = 4096
# Output that was cut is good for reading but not for parsing, so its end is enough.
_CUT_OUTPUT_BYTES = 2**14


class Recorder(Writer):
    kind = "command"

    def __init__(
        self, owner: Owner, spec: CommandSpec, redactor: Redactor, answer: Callable[[bytes], None], takes_input: bool
    ) -> None:
        super().__init__(owner)
        self._patterns, self._redactor, self._answer = spec.detect or {}, redactor, answer
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._kept, self._size = bytearray(), 0
        self._overflow = Overflow(owner.runtime.settings, self.execution_id)
        self._screen = None
        if spec.pty:
            from depute.tasks.commands.screen import Screen  # pyte is slow to load

            self._screen = Screen()
        self._unrendered, self._view = bytearray(), View("", "")
        self._can_wait = takes_input or bool(spec.detect)
        self._detection: Detection | None = None
        self._inputs = 0
        self._is_answered = self._is_quiet = False
        self._quiet_timer: asyncio.TimerHandle | None = None

    @property
    def output_truncated(self) -> bool:
        return self._size > self._limit

    @property
    def redacted(self) -> bool:
        return self._redactor.has_redacted

    @property
    def output(self) -> str:
        return (self._kept[-_CUT_OUTPUT_BYTES:] if self.output_truncated else self._kept).decode(errors="ignore")

    async def open(self, facts: dict[str, Any]) -> None:
        """Makes the record, or raises `LimitExceeded`."""
        self._capture |= facts
        async with self._lock:
            await self._send(await self._batch())

    def feed(self, data: bytes, *, final: bool = False) -> None:
        data = self._redactor.feed(self._decoder.decode(data, final), final=final).encode()
        if not data:
            return
        # The file is begun when the record first overflows, while all that came before is still in memory.
        if self._size <= self._limit < self._size + len(data):
            self.note(**self._overflow.open())
            self._overflow.write(self._kept)
        self._overflow.write(data)
        self._size += len(data)
        self._kept += data
        keep_end(self._kept, self._limit)
        if self._screen:
            self._unrendered += data
            if keep_end(self._unrendered, _RENDERED_BYTES):
                self.note(screen_truncated=True)
        self._is_answered = self._is_quiet = False
        self.add(data)

    def note_input(self, size: int) -> None:
        self._inputs += 1
        self._is_answered, self._is_quiet = True, False
        written_at = self._owner.lease.store_time(time.monotonic())
        receipt = {"number": self._inputs, "size_bytes": size, "output_offset": self._size, "written_at": written_at}
        self.note(prompt_receipt=receipt)

    def close(self) -> None:
        if self._quiet_timer:
            self._quiet_timer.cancel()
        self._can_wait = False
        self._overflow.close(self.retained_start or self._size)

    async def _batch(self) -> dict[str, Any]:
        batch = await super()._batch()
        if self._screen and self._unrendered:
            screen, text = self._screen, self._unrendered.decode()
            self._unrendered = bytearray()
            # The call has a new thread, whose clock a busy machine does not stretch.
            self._view, seconds = await call(lambda: (screen.render(text), time.thread_time()))
            self._pause = max(self._pause, seconds / _RENDERING_SHARE)
            self._answer("".join(screen.answers).encode())
            screen.answers.clear()
            # Drawing can put together a secret that the stream held in pieces.
            self._view = View(*map(self._redactor.redact, self._view))
            batch["screen"] = self._view.text.encode()
        if "process_status" not in batch["capture"] and (detection := self._detect()) != self._detection:
            self._detection = detection
            batch["capture"] |= {"turn_state": detection.turn_state, "explanation": detection.explanation}
            batch["detection"] = detection.shown.encode()
        if self._quiet_timer:
            self._quiet_timer.cancel()
        if self._can_wait and not self._is_quiet:
            self._quiet_timer = self._owner.lease.loop.call_later(QUIET_SECONDS, self._go_quiet)
        return batch

    def _detect(self) -> Detection:
        if not self._can_wait:
            return Detection("busy", "it is running, and takes no input")
        if self._is_answered:
            return Detection("busy", "it was sent input, and has printed nothing since")
        if not self._screen:
            text = plain(self._kept[-_VIEWED_BYTES:].decode(errors="ignore"))
            self._view = View(text, text.rpartition("\n")[2])
        return detect(self._view, self._patterns, self._is_quiet)

    def _go_quiet(self) -> None:
        if not self._is_due:
            self._is_quiet = True
            self.note()
