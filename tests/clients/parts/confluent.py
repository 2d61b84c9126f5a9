"""confluent-kafka, which wraps a recent librdkafka."""

import sys
from importlib.metadata import version

from harness.part import Part
from harness.paths import HERE
from harness.probe import Probe
from scenarios import failover, library

PROBE = Probe([sys.executable, str(HERE / "probes" / "confluent.py")])

PART = Part(
    installs=[],
    version=lambda: f"confluent-kafka {version('confluent-kafka')}",
    scenarios=library.scenarios(PROBE) | failover.of_librdkafka(PROBE),
)
