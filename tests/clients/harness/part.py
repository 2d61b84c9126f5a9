"""What a part tells the runner."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from harness.cluster import Cluster

# It raises an exception to fail, and may return a remark for the report.
Scenario = Callable[[Cluster], str | None]


@dataclass(frozen=True)
class Part:
    installs: list[str]
    """Arguments for install.sh."""
    version: Callable[[], str]
    scenarios: Mapping[str, Scenario]
