"""Kafka's own Java client."""

from harness.jvm import jar_version, java
from harness.part import Part
from harness.probe import Probe
from scenarios import library

ASSIGNOR = "org.apache.kafka.clients.consumer.CooperativeStickyAssignor"
PROBE = Probe(java("kafka-clients", "Probe"), f"partition.assignment.strategy={ASSIGNOR}")

PART = Part(
    installs=["java"],
    version=lambda: jar_version("kafka-clients", "kafka-clients"),
    scenarios=library.scenarios(PROBE),
)
