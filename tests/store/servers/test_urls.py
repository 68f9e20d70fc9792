"""What a URL and the environment say, before any server is asked."""

import traceback

import pytest

from depute import Depute, InvalidInput
from depute.records.settings import load_settings, redact
from depute.store.urls import locate
from depute.workers.brokers import broker_url_for


def test_a_sentinel_url_keeps_the_two_logins_apart():
    location = locate("sentinel://app:p%40ss@a,b:5,[::1]:6/3?master_name=main&sentinel_password=other")

    assert location.addresses == [("a", 26379), ("b", 5), ("::1", 6)]
    assert location.options == {"username": "app", "password": "p@ss", "db": 3}
    assert (location.master_name, location.sentinel_login) == ("main", {"username": None, "password": "other"})


@pytest.mark.parametrize(
    ("url", "for_kombu"),
    [
        ("redis://host?db=2&username=u&password=p%2F", "redis://u:p%2F@host:6379/2"),
        ("rediss://host:1", "rediss://host:1/0?ssl_cert_reqs=required"),
        ("unix:///a.sock?password=p", "redis+socket://:p@/a.sock?virtual_host=0"),
        ("sentinel://:p@a,[::1]:5/1?master_name=m", "sentinel://:p@a:26379/1;sentinel://:p@[::1]:5/1"),
        ("amqp://u:p@host/vhost", "amqp://u:p@host/vhost"),
    ],
)
def test_the_broker_gets_all_that_the_url_says(url, for_kombu):
    assert broker_url_for(url) == for_kombu


@pytest.mark.parametrize(
    ("url", "cure"),
    [
        ("sentinel://:secret@a,b", "master_name=NAME"),
        ("sentinel://:secret@a;sentinel://:secret@b?master_name=m", "host:port,host:port"),
        ("sentinel://:secret@a,,b?master_name=m", "host:port,host:port"),
        ("sentinel://a?master_name=m&sentinel_pasword=secret", "sentinel_password=PASSWORD"),
        ("sentinel://:secret/secret@a?master_name=m", "percent-encoded"),
        ("cluster://:secret@a,b/1", "write cluster://"),
        ("cluster://:secret@a:port", "write cluster://"),
        ("cluster://:secret@a?ssl_ca_certs=ca.pem", "write cluster://"),
    ],
)
def test_a_bad_url_is_shown_its_right_form_and_not_its_password(url, cure):
    with pytest.raises(InvalidInput, match=cure) as raised:
        locate(url)
    assert "secret" not in "".join(traceback.format_exception(raised.value))


def test_every_password_of_a_url_is_hidden():
    url = "sentinel+tls://u:secret@a:1,b:2/0?sentinel_password=secret&secret@&master_name=m&ssl_password=secret"

    assert redact(url) == "sentinel+tls://u:***@a:1,b:2/0?sentinel_password=***&master_name=m&ssl_password=***"


def test_a_cluster_with_no_broker_is_refused_each_time_and_never_left_to_celerys_default():
    celery = Depute("cluster://:secret@a,b").celery

    for _ in range(2):
        with pytest.raises(InvalidInput, match=r":\*\*\*@a,b as its broker; set DEPUTE_BROKER_URL"):
            celery.conf.get("broker_url")


@pytest.mark.parametrize(
    ("variable", "meant"),
    [
        ("DEPUTE_LEASE_SECONDES", "DEPUTE_LEASE_SECONDS"),
        ("DEPUTE_BROKER", "DEPUTE_BROKER_URL"),
        ("DEPUTE_REDIS_URI", "DEPUTE_REDIS_URL"),
        ("DEPUTE_TOKNE", "DEPUTE_TOKEN"),
        ("DEPUTE_TOKEN", None),
        ("depute_slots", None),
        ("DEPUTE_REDIS_PORT", None),
        ("DEPUTE_SERVICE_HOST", None),
        ("DEPUTE_VENV", None),
    ],
)
def test_a_misspelt_variable_gets_one_warning_with_a_suggestion(monkeypatch, caplog, variable, meant):
    monkeypatch.setenv(variable, "7")

    load_settings()
    load_settings()

    assert caplog.messages == ([f"{variable} is ignored; did you mean {meant}?"] if meant else [])


@pytest.mark.parametrize(
    ("url", "cure"),
    [
        ("amqp://u:secret/2@host/shop", "percent-encoded"),
        ("amqp://u:1#secret@host", "percent-encoded"),
        ("amqp://u:1;secret@host", "percent-encoded"),
        ("amqps://u:secret@a;amqps://u:secret@b", "one host"),
        ("amqps://u:secret@host?ssl_ca_cert=ca.pem", "only ssl_ca_certs"),
    ],
)
def test_a_bad_amqp_url_is_refused_without_its_password(url, cure):
    with pytest.raises(InvalidInput, match=cure) as raised:
        Depute(broker_url=url).celery.connection_for_write()
    assert "secret" not in "".join(traceback.format_exception(raised.value))
