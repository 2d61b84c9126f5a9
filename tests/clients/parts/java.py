"""Kafka's own Java client."""

from functools import partial

from harness.client import Assignors, Login, Refusals
from harness.jvm import jar_version, java
from harness.part import Part
from harness.probe import Probe
from harness.secure import CA
from scenarios import library, transactions

PACKAGE = "org.apache.kafka.clients.consumer"
ASSIGNORS = Assignors(f"{PACKAGE}.RangeAssignor", f"{PACKAGE}.CooperativeStickyAssignor")
REFUSALS = Refusals(
    "SaslAuthenticationException", "TopicAuthorizationException", "GroupAuthorizationException"
)


class JavaProbe(Probe):
    def settings(self, login: Login) -> list[str]:
        kind = "plain.Plain" if login.mechanism == "PLAIN" else "scram.Scram"
        module = f"org.apache.kafka.common.security.{kind}LoginModule"
        credentials = f'username="{login.user}" password="{login.secret}"'
        return [
            "security.protocol=SASL_SSL",
            "ssl.truststore.type=PEM",
            f"ssl.truststore.location={CA}",
            f"sasl.mechanism={login.mechanism}",
            f"sasl.jaas.config={module} required {credentials};",
        ]


PROBE = JavaProbe(java("kafka-clients", "Probe"), ASSIGNORS, REFUSALS)

PART = Part(
    installs=["java"],
    version=lambda: jar_version("kafka-clients", "kafka-clients"),
    scenarios=library.scenarios(PROBE) | {"transaction-admin": partial(transactions.admin, PROBE)},
)
