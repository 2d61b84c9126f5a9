"""Kafka's own Java client."""

from functools import partial

from harness.client import Assignors
from harness.jvm import jar_version, java
from harness.part import Part
from harness.probe import Probe
from scenarios import library, transactions

PACKAGE = "org.apache.kafka.clients.consumer"
ASSIGNORS = Assignors(f"{PACKAGE}.RangeAssignor", f"{PACKAGE}.CooperativeStickyAssignor")
PROBE = Probe(java("kafka-clients", "Probe"), ASSIGNORS)

PART = Part(
    installs=["java"],
    version=lambda: jar_version("kafka-clients", "kafka-clients"),
    scenarios=library.scenarios(PROBE) | {"transaction-admin": partial(transactions.admin, PROBE)},
)
