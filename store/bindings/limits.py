"""Named limits, what steps reserve from them, and usage."""

from collections.abc import Mapping, Sequence
from typing import Any

from depute.store.bindings.binding import Bindings, Fence, script


class LimitBindings(Bindings):
    @script
    async def reserve(
        self,
        fence: Fence,
        /,
        *,
        name: str,
        try_id: str,
        limits: Sequence[Mapping[str, str]] | None,
        amounts: Mapping[str, float] | None,
        around: Sequence[str] | None = None,
        covered: Sequence[str] | None = None,
    ) -> dict[str, Any] | None: ...

    @script
    async def release_reservation(
        self,
        fence: Fence,
        /,
        *,
        name: str,
        try_id: str,
        rests: bool = False,
        is_unused: bool = False,
        cooldown: int | None = None,
    ) -> None: ...

    @script
    async def read_allowances(self, *, name: str | None, tenant: str | None, after: str | None) -> dict[str, Any]: ...

    @script
    async def override_limit(self, *, name: str, tenant: str | None, rules: Mapping[str, Any] | None) -> None: ...

    @script
    async def read_usage(self, *, name: str | None = None, cursor: str = "0") -> dict[str, Any]: ...
