"""The scrape settings, alerts and dashboard, in a real Prometheus that watches real nodes."""

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lab import TOP, Lab, run, say, wait_for
from manual import README, Operator, blocks

ADDRESS = "127.0.0.1:9090"
DASHBOARD = TOP / "deploy/grafana/stamplog.json"
VARIABLES = {"$job": "stamplog", "$instance": ".*", "$__rate_interval": "1m"}


def get(route: str, *parameters: str) -> Any:
    words = [word for it in parameters for word in ("--data-urlencode", it)]
    url = f"http://{ADDRESS}/api/v1/{route}"
    return json.loads(run("curl", "-sSG", "--fail-with-body", "--noproxy", "*", url, *words))[
        "data"
    ]


def query(expression: str) -> Any:
    for variable, value in VARIABLES.items():
        expression = expression.replace(variable, value)
    return get("query", f"query={expression}")["result"]


def alerts() -> set[str]:
    """Those that fire, and those that only wait for their time to pass."""
    return {it["labels"]["alertname"].removeprefix("Stamplog") for it in get("alerts")["alerts"]}


class Prometheus:
    def __init__(self, lab: Lab, operator: Operator) -> None:
        self.operator = operator
        operator.follow(blocks(README, "Monitoring")[0])
        folder = lab.work / "deploy/prometheus"
        for file in ("prometheus.token", "certs/ca.pem"):
            shutil.copy(lab.work / file, folder)
        settings = folder / "prometheus.yml"
        run("promtool", "check", "config", settings)
        settings.write_text(re.sub(r"_interval: \w+", "_interval: 1s", settings.read_text()))
        flags = [f"--config.file={settings}", f"--storage.tsdb.path={lab.folder / 'series'}"]
        lab.spawn("prometheus", ["prometheus", *flags, f"--web.listen-address={ADDRESS}"])

    def check_healthy_cluster(self) -> None:
        """Needs a topic `orders` that is being written."""
        self.operator.type("stamplog consume orders -g billing --until-end")
        wait_for(
            "three nodes", lambda: query("count(count_over_time(stamplog_replicas[1m]) > 3) == 3")
        )
        files = DASHBOARD.read_text() + (TOP / "deploy/prometheus/alerts.yml").read_text()
        named = set(re.findall(r"stamplog_\w+", files))
        unknown = named - set(get("label/__name__/values"))
        assert not unknown, f"no node serves {unknown}"

        panels = json.loads(DASHBOARD.read_text())["panels"]
        targets = [target for panel in panels for target in panel.get("targets", [])]
        for target in targets:
            series = query(target["expr"])
            assert series, f"nothing matches {target['expr']}"
            legend = set(re.findall(r"{{(\w+)}}", target.get("legendFormat", "")))
            assert all(legend <= it["metric"].keys() for it in series), f"{target} gives {series}"

        rules = [rule for group in get("rules")["groups"] for rule in group["rules"]]
        assert all(rule["health"] == "ok" for rule in rules), rules
        # A new cluster has just elected its primaries, and its few samples are no trend.
        raised = alerts() - {"PrimariesUnsteady", "DiskFilling"}
        assert not raised, f"a healthy cluster raises {raised}"
        assert not query('ALERTS{alertstate="firing"}')
        say(
            f"Prometheus has {len(named)} metrics for {len(rules)} rules and {len(targets)} queries"
        )

    @contextmanager
    def raising(self, *names: str) -> Iterator[None]:
        """What is done meanwhile must raise these alerts."""
        wait_for(f"the alerts {names} to be clear", lambda: alerts().isdisjoint(names))
        yield
        wait_for(f"the alerts {names}", lambda: alerts() >= set(names))
        say(f"Prometheus raised {', '.join(names)}")
