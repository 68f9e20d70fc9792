"""Keeps the values of secret-looking environment variables out of stored output."""

import re
from collections.abc import Iterator, Mapping

REDACTED = "[redacted]"
# A shorter value, such as "1" or "true", would blank out ordinary text.
_MIN_LENGTH = 6
_SECRET_NAME = re.compile(
    r"(?i)SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|APIKEY|TOKEN(?![A-Z])|(?<![A-Z])(KEY|PASS|PAT|AUTH)$|_KEY_"
)
_URL_PASSWORD = re.compile(r"://[^:/@\s]*:([^@\s]+)@")


def _secrets(environment: Mapping[str, str]) -> Iterator[str]:
    for name, value in environment.items():
        if _SECRET_NAME.search(name):
            yield value.strip()
            yield value.strip().replace("\n", "\r\n")  # as a terminal prints it
        yield from _URL_PASSWORD.findall(value)


class Redactor:
    def __init__(self, *environments: Mapping[str, str]) -> None:
        found = {secret for environment in environments for secret in _secrets(environment)}
        self._secrets = sorted((secret for secret in found if len(secret) >= _MIN_LENGTH), key=len, reverse=True)
        self._pending = ""
        self._released = 0
        """How much of the pending text `release` has answered for."""

    @property
    def has_pending(self) -> bool:
        return len(self._pending) > self._released

    def redact(self, text: str) -> str:
        return self._replace(text, self._spans(text))

    def feed(self, text: str, *, final: bool = False) -> str:
        """Redacts a stream. An end that could be the beginning of a secret is kept back until the rest shows."""
        text = self._pending + text
        spans = self._spans(text)
        cut = len(text) if final else min(self._beginnings(text), default=len(text))
        cut = next((start for start, end in spans if start < cut < end), cut)
        released, self._pending, self._released = self._released, text[cut:], max(self._released - cut, 0)
        spans = [(max(start - released, 0), end - released) for start, end in spans if start < cut and end > released]
        return self._replace(text[released:cut], spans)

    def release(self) -> str:
        """Gives up the pending end, redacted unless it is short. The rest of its secret is redacted if it comes."""
        text, self._released = self._pending[self._released :], len(self._pending)
        return REDACTED if text and len(self._pending) >= _MIN_LENGTH else text

    def _spans(self, text: str) -> list[tuple[int, int]]:
        # Substring search is many times faster than the pattern, and nearly all output has no secret.
        present = [re.escape(secret) for secret in self._secrets if secret in text]
        return [match.span() for match in re.finditer("|".join(present), text)] if present else []

    def _beginnings(self, text: str) -> Iterator[int]:
        for secret in self._secrets:
            at = text.find(secret[0], max(len(text) - len(secret) + 1, 0))
            while at >= 0 and not secret.startswith(text[at:]):
                at = text.find(secret[0], at + 1)
            if at >= 0:
                yield at

    @staticmethod
    def _replace(text: str, spans: list[tuple[int, int]]) -> str:
        starts, ends = [0, *(end for _, end in spans)], [*(start for start, _ in spans), len(text)]
        return REDACTED.join(text[start:end] for start, end in zip(starts, ends, strict=True))
