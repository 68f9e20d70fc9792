"""The commands, beside an object store that lacks what Redis refers to."""

import pytest

from depute.records.settings import KIB
from tests.support.buckets import noise
from tests.support.rig import rig  # noqa: F401
from tests.support.waiting import PATIENCE


@pytest.fixture
async def attempt(rig, bucket, monkeypatch):  # noqa: F811
    echo = rig.echo()
    attempt = await (await rig.start(blob_url=bucket.url)).delegate(echo, noise(100 * KIB))
    await attempt.result(PATIENCE)
    monkeypatch.setenv("DEPUTE_REDIS_URL", rig.store.url)
    monkeypatch.setenv("DEPUTE_BLOB_URL", bucket.url)
    return attempt


@pytest.mark.parametrize("fault", ["cannot use the object store", "is missing", "set DEPUTE_BLOB_URL"])
async def test_show_prints_the_record_without_the_values_that_it_cannot_read(
    attempt, bucket, depute, monkeypatch, fault
):
    if fault == "cannot use the object store":
        bucket.stop()
    elif fault == "is missing":
        bucket.client().delete(bucket.paths())
    else:
        monkeypatch.delenv("DEPUTE_BLOB_URL")

    shown = await depute("show", attempt.id)

    assert shown.code == 0 and "completed" in shown.row("Status")
    assert shown.err.count(fault) == 2 and "the input is left out" in shown.err


async def test_doctor_fails_on_another_store_than_has_the_objects(attempt, depute, monkeypatch, tmp_path):
    async def finding():
        (found,) = [one for one in (await depute("doctor", "--json")).json["findings"] if one["check"] == "objects"]
        return found

    assert (await finding())["level"] == "ok"
    monkeypatch.setenv("DEPUTE_BLOB_URL", tmp_path.as_uri())

    found = await finding()

    assert found["level"] == "failure" and "lacks 2 of 2 objects" in found["text"]
