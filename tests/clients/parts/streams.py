"""A word count in Kafka Streams, with processing.guarantee=exactly_once_v2."""

import signal
from collections import Counter, defaultdict

from harness.checks import same
from harness.cluster import NODES, Cluster
from harness.jvm import jar_version, java
from harness.part import Part
from harness.process import Process
from harness.pump import pumping
from harness.record import Record

PARTITIONS = 3
# How many words the input may run ahead of the counts. It bounds the run on a slow machine.
WINDOW = 4000


class Text:
    """Lines on their way in, and the committed counts on their way out: one for each word."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._writer = cluster.start("produce lines --json")
        self._reader = cluster.start("consume counts")
        self.words: list[str] = []

    def step(self) -> None:
        if (n := len(self.words)) < len(self._reader.stdout) + WINDOW:
            words = ["the", f"few-{n % 7}", f"many-{n % 101}", f"once-{n}"]
            self._writer.write([Record(b"%d" % n, " ".join(words).encode()).to_json()])
            self.words += words

    def wait_for_progress(self, when: str) -> None:
        mark = len(self.words)
        self._cluster.wait(f"new counts {when}", lambda: len(self._reader.stdout) > mark)

    def finish(self) -> None:
        self._writer.finish()
        self._cluster.wait("the last count", lambda: len(self._reader.stdout) >= len(self.words))
        self._reader.kill()


def start_application(cluster: Cluster) -> Process:
    command = java("kafka-streams", "WordCount", classes="streams")
    return cluster.sandbox.start("word count", [*command, cluster.bootstrap, "lines", "counts"])


def kill_in_transaction(cluster: Cluster, application: Process) -> None:
    """kill -9, at a moment when it has written counts that it will never commit."""

    def caught() -> bool:
        application.signal(signal.SIGSTOP)
        if cluster.is_held_back("counts"):
            (transaction,) = cluster.transactions().values()
            if transaction["state"] == "open":
                return True
        application.signal(signal.SIGCONT)
        return False

    cluster.wait("an open transaction", caught)
    application.kill()


def word_count(cluster: Cluster) -> str:
    for topic in ("lines", "counts"):
        cluster.run(f"topic create {topic} --partitions {PARTITIONS}")
    application = start_application(cluster)
    text = Text(cluster)
    with pumping(text.step, 0.005):
        cluster.kill_in_turn(NODES, text.wait_for_progress)
        text.wait_for_progress("before the application is killed")
        kill_in_transaction(cluster, application)
        application = start_application(cluster)
        text.wait_for_progress("after the application was killed")
    text.finish()
    application.finish()

    found = defaultdict(list)
    for _, _, record in cluster.consume("counts"):
        found[(record.key or b"").decode()].append(int(record.value or b""))
    expected = Counter(text.words)
    same("the words", sorted(found), sorted(expected))
    for word, count in expected.items():
        same(f"the counts of '{word}'", found[word], range(1, count + 1))
    aborted = len(cluster.consume("counts", "--read-uncommitted")) - len(text.words)
    assert aborted > 0, "no count was aborted, so the kills have tested nothing"
    return f"{len(text.words)} words, each counted once; {aborted} counts aborted"


PART = Part(
    installs=["streams"],
    version=lambda: jar_version("kafka-streams", "kafka-streams"),
    scenarios={"word-count": word_count},
)
