"""A library administers topics and groups, and `stamplog` confirms each step."""

from harness.checks import equal
from harness.cluster import Cluster
from harness.probe import Probe
from harness.record import Record

UNKNOWN_TOPIC = "error 3"
TOPIC_EXISTS = "error 36"
INVALID_PARTITIONS = "error 37"
INVALID_CONFIG = "error 40"
NON_EMPTY_GROUP = "error 68"


class Session:
    def __init__(self, probe: Probe, cluster: Cluster) -> None:
        self._cluster = cluster
        self.admin = probe.admin(cluster)

    def expect(self, request: str, answer: str = "ok") -> None:
        equal(request, self.admin.ask(request), answer)

    def listed(self, request: str) -> list[str]:
        status, *names = self.admin.ask(request).split()
        equal(request, status, "ok")
        return names

    def wait_for_topic(self, topic: str, exists: bool = True) -> None:
        """As with Kafka, a client's metadata may be a moment behind."""
        self._cluster.wait(f"news of {topic}", lambda: (topic in self.listed("topics")) == exists)

    def wait_for_leaders(self, topic: str) -> None:
        def agreed() -> bool:
            primaries = map(str, self._cluster.partitions(topic, "primary"))
            return self.admin.ask(f"leaders {topic}").split() == ["ok", *primaries]

        self._cluster.wait(f"the leaders of {topic}", agreed)


def topics(probe: Probe, cluster: Cluster) -> None:
    session = Session(probe, cluster)
    session.expect("create managed 2 durability=persisted retention.ms=9000000000000")
    topic = cluster.json("topic describe managed")
    found = len(topic["partitions"]), topic["durability"], topic["retention_ms"]
    equal("the new topic", found, (2, "persisted", 9_000_000_000_000))
    session.expect("create managed 2", TOPIC_EXISTS)
    session.expect("create refused 1 no.such.config=1", INVALID_CONFIG)
    session.wait_for_topic("managed")

    session.expect("grow managed 5")
    equal("partitions", len(cluster.partitions("managed", "id")), 5)
    session.expect("grow managed 3", INVALID_PARTITIONS)
    session.wait_for_leaders("managed")

    session.expect("set managed retention.bytes 50000000")
    session.expect("get managed retention.bytes", "ok 50000000")
    session.expect("get managed durability", "ok persisted")
    topic = cluster.json("topic describe managed")
    found_limits = topic["retention_bytes"], topic["retention_ms"]
    equal("the retention", found_limits, (50_000_000, 9_000_000_000_000))

    start = 1_700_000_000_000
    cluster.produce("managed", [Record(None, b"", (), start + 10 * n) for n in range(10)], "-p 0")
    session.expect("offset managed -1", "ok 10")
    session.expect(f"offset managed {start + 55}", "ok 6")
    session.expect("truncate managed 4", "ok 4")
    session.expect("offset managed -2", "ok 4")
    equal("the start", cluster.partitions("managed", "start_offset")[0], 4)

    session.expect("delete managed")
    equal("topics left", {"managed", "refused"} & set(cluster.topics()), set())
    session.wait_for_topic("managed", exists=False)
    session.expect("delete managed", UNKNOWN_TOPIC)
    session.admin.process.finish()


def groups(probe: Probe, cluster: Cluster) -> None:
    cluster.run("topic create watched --partitions 3")
    cluster.produce("watched", [Record(None, b"")] * 7, "-p 0")
    session = Session(probe, cluster)
    member = probe.consumer(cluster, "watched", "watchers")
    cluster.wait("the records", lambda: len(member.records()) == 7)
    assert "watchers" in session.listed("groups")
    session.expect("members watchers", "ok 3")
    session.expect("delete-group watchers", NON_EMPTY_GROUP)

    member.close()
    cluster.wait("an empty group", lambda: not session.listed("members watchers"))
    session.expect("committed watchers watched", "ok 7")
    session.expect("delete-group watchers")
    assert "watchers" not in session.listed("groups") + cluster.groups()
    session.admin.process.finish()
