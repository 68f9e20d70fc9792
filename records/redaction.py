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
        self._held = ""

    @property
    def is_holding(self) -> bool:
        return bool(self._held)

    def redact(self, text: str) -> str:
        return self._replace(text, self._spans(text))

    def feed(self, text: str, *, final: bool = False) -> str:
        """Redacts a stream. An end that could be the beginning of a secret is held until the rest shows."""
        text = self._held + text
        spans = self._spans(text)
        cut = len(text) if final else min(self._beginnings(text), default=len(text))
        cut = next((start for start, end in spans if start < cut < end), cut)
        self._held = text[cut:]
        return self._replace(text[:cut], [span for span in spans if span[0] < cut])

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
