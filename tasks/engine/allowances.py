"""An operator's view of the named limits, and overriding them."""

from collections.abc import AsyncIterator, Mapping
from typing import Any

from depute.records.errors import InvalidInput
from depute.records.limits import Allowance, AllowancePage, Rules, stored_rules, tenant_of
from depute.records.names import check_name, check_text
from depute.records.options import parse_options
from depute.tasks.core.runtime import Runtime

_CURSOR_BYTES = 2048


def _address(runtime: Runtime, name: str | None, tenant: str | None) -> dict[str, Any]:
    if tenant is not None:
        check_text("the tenant", tenant, runtime.settings.max_metadata_bytes, "max_metadata_bytes")
        if not (name and tenant):
            raise InvalidInput("a tenant must not be empty, and needs the name of its limit beside it")
    return {"name": None if name is None else check_name(name), "tenant": tenant and tenant_of({"key": tenant}, "key")}


async def allowance_page(
    runtime: Runtime, name: str | None = None, tenant: str | None = None, cursor: str | None = None
) -> AllowancePage:
    """Each declared limit's own allowance, and those of the tenants that are using it or have an override."""
    if cursor is not None and not check_text("the cursor", cursor, _CURSOR_BYTES, "its size").startswith("#"):
        raise InvalidInput("that is no cursor of a list of limits; pass the `next` of the last page")
    page = await runtime.store.read_allowances(**_address(runtime, name, tenant), after=cursor)
    return AllowancePage.model_validate(page | {"allowances": page["allowances"] or []})


async def allowances(runtime: Runtime, name: str | None = None, tenant: str | None = None) -> AsyncIterator[Allowance]:
    cursor = None
    while True:
        page = await allowance_page(runtime, name, tenant, cursor)
        for allowance in page.allowances:
            yield allowance
        if not (cursor := page.next):
            return


async def override(runtime: Runtime, name: str, tenant: str | None, given: Mapping[str, Any] | None) -> None:
    """Lays those rules over the declared ones, and over an earlier override. None removes the override."""
    rules = None if given is None else stored_rules(parse_options(Rules, f"the limit {name!r:.80}", given))
    if rules == {}:
        raise InvalidInput("an override needs at least one of requests, tokens, cost and concurrency")
    await runtime.store.override_limit(**_address(runtime, name, tenant), rules=rules)
