"""franz-go, with its package for administration, and its own tests of transactions."""

import re

from harness.checks import equal
from harness.client import Refusals
from harness.cluster import Cluster
from harness.part import Part
from harness.paths import CACHE, HERE
from harness.probe import Probe
from scenarios import library

REFUSALS = Refusals(
    "SASL_AUTHENTICATION_FAILED", "TOPIC_AUTHORIZATION_FAILED", "GROUP_AUTHORIZATION_FAILED"
)
PROBE = Probe([str(CACHE / "franz")], refusals=REFUSALS)

OWN_TESTS_SECONDS = 600
# Its cases with 848 in their names need `group.protocol=consumer`, and skip themselves.
OWN_TESTS = {
    "TestTxnEtl",
    "TestTxnEtl/range",
    "TestTxnEtl/cooperative-sticky",
    "TestTxnEtl/cooperative-sticky/static",
}


def version() -> str:
    words = (HERE / "probes" / "franz" / "go.mod").read_text().split()
    return f"franz-go {words[words.index('github.com/twmb/franz-go') + 1]}"


def own_tests(cluster: Cluster) -> None:
    """Chains of three groups copy 500,000 records in transactions, while members come and go."""
    names = "|".join(name for name in sorted(OWN_TESTS) if "/" not in name)
    command = ["env", f"KGO_SEEDS={cluster.bootstrap}", str(CACHE / "franz-tests"), "-test.v"]
    command += [f"-test.run=^({names})$", f"-test.timeout={OWN_TESTS_SECONDS}s"]
    tests = cluster.sandbox.start("franz-go's tests", command)
    status = tests.end(OWN_TESTS_SECONDS + 10)
    output = "\n".join(tests.stdout)
    assert status == 0, f"franz-go's tests exited with status {status}:\n{output[-10_000:]}"
    equal("the tests that passed", set(re.findall(r"--- PASS: (\S+)", output)), OWN_TESTS)


PART = Part(
    installs=["franz", "franz-tests"],
    version=version,
    scenarios=library.scenarios(PROBE) | {"own-tests": own_tests},
)
