"""The example alert rules, evaluated by Prometheus's own promtool on what a server really exports."""

import json
import subprocess

import pytest
import yaml

from tests.support.fleet import ROOT
from tests.web.test_metrics import scrape

pytestmark = pytest.mark.heavy
RULES = ROOT / "deploy/alerts.yml"
UP = 'up{job="depute"}'


def assert_firing(folder, cases):
    """Each case is the series that stand for 20 minutes, and the alerts that fire by then."""
    tests = [
        {
            "interval": "1m",
            "input_series": [{"series": name, "values": f"{value}+0x20"} for name, value in series.items()],
            "promql_expr_test": [
                {
                    "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                    "eval_time": "20m",
                    "exp_samples": [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in alerts],
                }
            ],
        }
        for series, alerts in cases
    ]
    (folder / "test.yml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": tests}))
    done = subprocess.run(["promtool", "test", "rules", folder / "test.yml"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
async def healthy(http):
    gauges = {name: value for (name, *labels), value in (await scrape(http)).items() if not labels}
    return gauges | {UP: 1, "depute_workers": 1, "depute_beat_up": 1, "depute_sweeps_up": 1}


def test_an_absent_metric_fires_an_alert(healthy, tmp_path):
    rules = yaml.safe_load(RULES.read_text())["groups"][0]["rules"]
    used = [name for name in healthy if name != UP and any(f"max({name})" in rule["expr"] for rule in rules)]
    assert len(used) >= 7

    cases = [({}, ["DeputeUnreachable"]), ({UP: 0}, ["DeputeUnreachable"]), ({UP: 1}, ["DeputeMetricsAbsent"])]
    for lost in used:
        cases.append(({name: value for name, value in healthy.items() if name != lost}, ["DeputeMetricsAbsent"]))
    assert_firing(tmp_path, cases)


def test_an_idle_fleet_fires_nothing_and_a_fault_fires_only_its_own_alert(healthy, tmp_path):
    faults = {
        "DeputeNoWorkers": {"depute_workers": 0},
        "DeputeStoreFull": {"depute_store_full": 1},
        "DeputeSweepsStalled": {"depute_timers_overdue_seconds": 90},
        "DeputeBeatSilent": {"depute_beat_up": 0},
        "DeputeWorkUnserved": {'depute_queue_unserved{queue="q",name="a",version="1"}': 1},
        "DeputeQueueSlow": {'depute_queue_oldest_wait_seconds{queue="q",name="a",version="1"}': 400},
    }

    assert_firing(tmp_path, [(healthy, []), *((healthy | series, [alert]) for alert, series in faults.items())])
