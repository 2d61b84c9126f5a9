"""A library's transactional producer commits, aborts and is fenced. `stamplog` confirms each."""

import time
from collections.abc import Iterable
from functools import partial

from harness.checks import equal, same
from harness.client import Consumer
from harness.cluster import NODES, Cluster
from harness.part import Scenario
from harness.probe import Probe
from harness.record import Stored, number, numbered
from scenarios.admin import Session

PARTITIONS = 3
# Every client's hash spreads this many consecutive records over all partitions.
SPREAD = 12
COMMITTED = "isolation.level=read_committed"
UNCOMMITTED = "isolation.level=read_uncommitted"
# For a transaction that must outlast whatever the scenario does meanwhile.
PATIENT = "transaction.timeout.ms=600000"
TIMEOUT_SECONDS = 3

INVALID_PRODUCER_EPOCH = "error 47"
PRODUCER_FENCED = "error 90"
TRANSACTIONAL_ID_NOT_FOUND = "error 105"
# Where Kafka's protocol has the first, some clients report the second.
OUTDATED = (INVALID_PRODUCER_EPOCH, PRODUCER_FENCED)


class Writer:
    """A transactional producer that has begun. Its id is the name of the topic that it may read."""

    def __init__(self, probe: Probe, cluster: Cluster, name: str, *settings: str) -> None:
        dialogue = probe.transactor(cluster, name, f"transactional.id={name}", *settings)
        self.ask, self.process = dialogue.ask, dialogue.process
        self.do("begin")

    def do(self, *requests: str) -> None:
        for request in requests:
            equal(request, self.ask(request), "ok")

    def write(self, topic: str, numbers: range) -> list[Stored]:
        """Returns the records at their acknowledged places."""
        written = []
        for record in numbered(numbers):
            status, *place = self.ask(f"send {topic} {record.to_line()}").split()
            assert status == "ok", f"a write to {topic} got {status} {place}"
            written.append(Stored(int(place[0]), int(place[1]), record))
        return sorted(written)

    def expect_outdated(self, request: str) -> None:
        answer = self.ask(request)
        assert answer in OUTDATED, f"{request}: expected one of {OUTDATED}, found {answer!r}"


def create(cluster: Cluster, topic: str, partitions: int = 1) -> None:
    cluster.run(f"topic create {topic} --partitions {partitions}")
    equal(f"the ends of {topic}", cluster.partitions(topic, "end_offset"), [0] * partitions)


def check_log(
    cluster: Cluster, topic: str, committed: list[Stored], aborted: Iterable[Stored] = ()
) -> None:
    """What Stamplog's own protocol reads, once the topic has no open transaction."""
    cluster.wait(f"the transactions of {topic} to end", lambda: not cluster.is_held_back(topic))
    same(f"the committed records of {topic}", cluster.consume(topic), sorted(committed))
    everything = cluster.consume(topic, "--read-uncommitted")
    same(f"all records of {topic}", everything, sorted([*committed, *aborted]))


def check_read(cluster: Cluster, reader: Consumer, expected: list[Stored]) -> None:
    cluster.wait(f"records in {reader.process.name}", lambda: set(expected) <= {*reader.records()})
    same(f"what {reader.process.name} read", sorted(reader.records()), sorted(expected))


def atomic(probe: Probe, cluster: Cluster) -> None:
    """One producer commits, aborts and commits again, each time in all partitions of two topics."""
    topics = ["debits", "credits"]
    for topic in topics:
        create(cluster, topic, PARTITIONS)
    writer = Writer(probe, cluster, "atomic")
    first = {topic: writer.write(topic, range(SPREAD)) for topic in topics}
    for topic in topics:
        equal("partitions", {stored.partition for stored in first[topic]}, {*range(PARTITIONS)})
        equal(f"{topic} before the commit", cluster.consume(topic), [])
    writer.do("commit", "begin")
    aborted = {topic: writer.write(topic, range(SPREAD, 2 * SPREAD)) for topic in topics}
    writer.do("abort", "begin")
    last = {topic: writer.write(topic, range(2 * SPREAD, 3 * SPREAD)) for topic in topics}
    writer.do("commit")
    writer.process.finish()

    readers = []
    for topic in topics:
        committed = first[topic] + last[topic]
        check_log(cluster, topic, committed, aborted[topic])
        careful = probe.consumer(cluster, topic, f"careful-{topic}", COMMITTED)
        eager = probe.consumer(cluster, topic, f"eager-{topic}", UNCOMMITTED)
        readers += [(careful, committed), (eager, committed + aborted[topic])]
    for reader, expected in readers:
        check_read(cluster, reader, expected)
        reader.close()


def held_back(probe: Probe, cluster: Cluster) -> None:
    """An open transaction also hides the plain records that follow its first."""

    def write_plain(offset: int) -> list[Stored]:
        (record,) = numbered(range(offset, offset + 1))
        cluster.produce("held", [record])
        return [Stored(0, offset, record)]

    create(cluster, "held")
    careful = probe.consumer(cluster, "held", "careful", COMMITTED)
    eager = probe.consumer(cluster, "held", "eager", UNCOMMITTED)
    session = Session(probe, cluster)
    writer = Writer(probe, cluster, "held", PATIENT)
    before = write_plain(0)
    check_read(cluster, careful, before)
    inside = writer.write("held", range(1, 3))
    behind = write_plain(3)

    check_read(cluster, eager, before + inside + behind)
    session.expect("offset held -1", "ok 4")
    session.expect("stable held", "ok 1")
    equal("the stable offset", cluster.partitions("held", "stable_offset"), [1])
    same("what stamplog read", cluster.consume("held"), before)
    check_read(cluster, careful, before)

    writer.do("commit")
    check_read(cluster, careful, before + inside + behind)
    check_log(cluster, "held", before + inside + behind)
    # The marker takes an offset.
    session.expect("stable held", "ok 5")
    for process in (writer.process, session.admin.process, careful.process, eager.process):
        process.finish()


def transform(probe: Probe, cluster: Cluster) -> None:
    """A group's position moves with the commit. After an abort or a crash, the input is redone."""

    def start() -> Writer:
        # A static member's successor need not wait for its session to time out.
        return Writer(probe, cluster, "input", "group.id=copiers", "group.instance.id=copier")

    def position() -> int:
        partitions = cluster.json("group describe copiers")["partitions"]
        return sum(partition["committed"] or 0 for partition in partitions)

    create(cluster, "input")
    create(cluster, "output")
    cluster.produce("input", numbered(range(30)))
    copier = start()
    copier.do("copy output 10")
    equal("the position before the commit", position(), 0)
    copier.do("commit")
    cluster.wait("the position to move", lambda: position() == 10)
    copier.do("begin", "copy output 10", "abort")
    copier.process.finish()

    copier = start()
    copier.do("copy output 10")
    equal("the position after an abort", position(), 10)
    copier.process.kill()

    copier = start()
    copier.do("copy output 20")
    equal("the position after a crash", position(), 10)
    copier.do("commit")
    copier.process.finish()
    cluster.wait("the last position", lambda: position() == 30)
    cluster.wait("the last marker", lambda: not cluster.is_held_back("output"))
    same("the output", list(map(number, cluster.consume("output"))), range(30))
    attempts = [*range(20), *range(10, 20), *range(10, 30)]
    same("all output", list(map(number, cluster.consume("output", "--read-uncommitted"))), attempts)


def fencing(probe: Probe, cluster: Cluster) -> None:
    """Of three producers with one id, the first goes on to commit, and the second to write."""
    create(cluster, "fenced")
    first = Writer(probe, cluster, "fenced")
    aborted = first.write("fenced", range(2))
    second = Writer(probe, cluster, "fenced")
    equal("the first producer's commit", first.ask("commit"), PRODUCER_FENCED)
    aborted += second.write("fenced", range(2, 4))
    third = Writer(probe, cluster, "fenced")
    second.expect_outdated(f"send fenced {numbered(range(4, 5))[0].to_line()}")
    committed = third.write("fenced", range(5, 7))
    third.do("commit")
    check_log(cluster, "fenced", committed, aborted)
    for writer in (first, second, third):
        writer.process.finish()


def timeout(probe: Probe, cluster: Cluster) -> None:
    create(cluster, "late")
    writer = Writer(probe, cluster, "late", f"transaction.timeout.ms={TIMEOUT_SECONDS * 1000}")
    began = time.monotonic()
    aborted = writer.write("late", range(1))
    check_log(cluster, "late", [], aborted)
    lasted = time.monotonic() - began
    # The coordinator counts in whole milliseconds.
    assert lasted > TIMEOUT_SECONDS - 0.01, f"the transaction was aborted after {lasted:.2f} s"
    writer.expect_outdated("commit")
    writer.process.finish()

    successor = Writer(probe, cluster, "late")
    committed = successor.write("late", range(1, 3))
    successor.do("commit")
    successor.process.finish()
    check_log(cluster, "late", committed, aborted)


def failover(probe: Probe, cluster: Cluster) -> None:
    """One transaction outlives every primary of its partitions, and its coordinator's."""
    create(cluster, "lasting", PARTITIONS)
    writer = Writer(probe, cluster, "lasting", PATIENT)
    written: list[Stored] = []

    def write_more(when: str) -> None:
        written.extend(writer.write("lasting", range(len(written), len(written) + SPREAD)))
        equal(f"what is visible {when}", cluster.consume("lasting"), [])

    cluster.kill_in_turn(NODES, write_more)
    writer.do("commit")
    writer.process.finish()
    check_log(cluster, "lasting", written)
    reader = probe.consumer(cluster, "lasting", "lasting", COMMITTED)
    check_read(cluster, reader, written)
    reader.close()


def admin(probe: Probe, cluster: Cluster) -> None:
    """Only for a probe that has the requests about transactions."""
    create(cluster, "audited")
    session = Session(probe, cluster)
    session.expect("transaction audited", TRANSACTIONAL_ID_NOT_FOUND)
    writer = Writer(probe, cluster, "audited", PATIENT)
    committed = writer.write("audited", range(2))
    writer.do("commit", "begin")
    aborted = writer.write("audited", range(2, 5))

    producer = cluster.transactions()["audited"]["producer_id"]
    session.expect("transactions Ongoing", f"ok audited:{producer}")
    assert f"audited:{producer}" not in session.listed("transactions CompleteAbort")
    session.expect("transaction audited", f"ok Ongoing {producer} 0 600000 audited-0")
    session.expect("producers audited", f"ok {producer}:0:4:{aborted[0].offset}")

    session.expect("fence audited")
    equal("the fenced producer's commit", writer.ask("commit"), PRODUCER_FENCED)
    check_log(cluster, "audited", committed, aborted)
    session.expect("transactions Ongoing")
    _, same_producer, epoch, _, *partitions = session.listed("transaction audited")
    equal("after fencing", (same_producer, int(epoch) > 0, partitions), (producer, True, []))
    (described,) = session.listed("producers audited")
    assert described.endswith(":-1"), f"{described} still has an open transaction"
    writer.process.finish()
    session.admin.process.finish()


def scenarios(probe: Probe) -> dict[str, Scenario]:
    return {
        "transactions": partial(atomic, probe),
        "transaction-open": partial(held_back, probe),
        "transaction-offsets": partial(transform, probe),
        "transaction-fencing": partial(fencing, probe),
        "transaction-timeout": partial(timeout, probe),
        "transaction-failover": partial(failover, probe),
    }
