"""Hypothesis strategies, and settings that make a property test the same on every run."""

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st


def seeded(examples, **more):
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
        **more,
    )


AWKWARD = [
    "null",
    "0",
    "1e5",
    '"',
    "\\",
    "%s",
    "%d",
    "{}",
    "*",
    "a/b",
    "a:b",
    "s1",
    "all",
    "\r\n",
    "\x7f",
    "\u2028",
    "🙂",
]
texts = st.text(st.characters(codec="utf-8"), max_size=40) | st.sampled_from([*AWKWARD, "\0"])
ids = texts.filter(lambda text: text and "\0" not in text)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(texts, inner, max_size=4),
    max_leaves=12,
)
