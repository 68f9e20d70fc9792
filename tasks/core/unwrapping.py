"""How Depute's own code gets from an object that users hold to the one that does the work.

Every member of a public object stays for good, so what the other layers need is kept on an inner object.
"""

from typing import Protocol, TypeVar

Inner_co = TypeVar("Inner_co", covariant=True)


class Wrapper(Protocol[Inner_co]):
    def __unwrap__(self) -> Inner_co: ...


def unwrap(wrapper: Wrapper[Inner_co]) -> Inner_co:
    """The inner object: an app's runtime, a definition's declaration, a session's parent, and so on."""
    return wrapper.__unwrap__()
