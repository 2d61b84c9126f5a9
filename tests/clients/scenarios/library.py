"""The scenarios that every client library plays."""

from functools import partial

from harness.part import Scenario
from harness.probe import Probe
from scenarios import admin, failover, groups, records, security, transactions


def scenarios(probe: Probe) -> dict[str, Scenario]:
    return {
        "records": partial(records.round_trip, probe),
        "topic-admin": partial(admin.topics, probe),
        "group-admin": partial(admin.groups, probe),
        "group": partial(groups.default, probe),
        "cooperative": partial(groups.cooperative, probe),
        "static": partial(groups.static, probe),
        "failover": partial(failover.exactly_once, probe),
        **transactions.scenarios(probe),
        "security": partial(security.logins, probe),
    }
