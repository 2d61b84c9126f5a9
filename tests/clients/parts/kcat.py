"""Debian's kcat, on an old librdkafka. Of administration, it can only list and query."""

import json
import re
import signal
import subprocess
import time
from collections.abc import Iterable
from functools import partial

from harness.checks import contains, equal, same
from harness.client import IDEMPOTENT, Change, Client, Consumer, Producer
from harness.cluster import Cluster
from harness.part import Part
from harness.record import Record, Stored
from scenarios import failover, groups, security
from scenarios.records import BULK, CODECS, check_growth


def kcat(cluster: Cluster, *arguments: str) -> list[str]:
    # -m is only how long kcat waits for metadata: 5 s is little on a loaded machine.
    return ["kcat", "-b", cluster.bootstrap, "-m", "60", *arguments]


def run(cluster: Cluster, arguments: str, lines: Iterable[str] = ()) -> list[str]:
    return cluster.sandbox.run(f"kcat {arguments}", kcat(cluster, *arguments.split()), lines)


def parse(line: str) -> Stored:
    """Reads a line of `kcat -J`, which is faithful only to text."""

    def data(text: str | None) -> bytes | None:
        return None if text is None else text.encode()

    fields = json.loads(line)
    flat = fields.get("headers", [])
    headers = tuple(zip(flat[::2], map(data, flat[1::2]), strict=True))
    record = Record(data(fields["key"]), data(fields["payload"]), headers, fields["ts"])
    return Stored(fields["partition"], fields["offset"], record)


class KcatProducer(Producer):
    def send(self, records: Iterable[Record]) -> None:
        self.process.write(b":".join([r.key or b"", r.value or b""]).decode() for r in records)

    def close(self) -> None:
        self.process.finish()


class KcatConsumer(Consumer):
    def _parse(self, line: str) -> Stored:
        return parse(line)

    def changes(self) -> list[Change]:
        lines = (line for line in self.process.stderr if re.match(r"% Group \S+ rebalanced", line))
        return [
            Change("assign" in line, frozenset(map(int, re.findall(r"\[(\d+)\]", line))))
            for line in lines
        ]

    def close(self) -> None:
        self.process.signal(signal.SIGTERM)
        self.process.finish()


class Kcat(Client):
    @staticmethod
    def _command(cluster: Cluster, settings: Iterable[str], *arguments: str) -> list[str]:
        # Without -E, kcat exits once it has seen each node go down, even one after the other.
        return kcat(cluster, "-E", *(f"-X{setting}" for setting in settings), *arguments)

    def producer(self, cluster: Cluster, topic: str, *settings: str) -> Producer:
        command = self._command(cluster, settings, "-P", "-K:", "-t", topic)
        return KcatProducer(cluster.sandbox.start(f"kcat -P {topic}", command))

    def consumer(self, cluster: Cluster, topic: str, group: str, *settings: str) -> Consumer:
        settings += ("auto.offset.reset=earliest",)
        command = self._command(cluster, settings, "-u", "-J", "-G", group, topic)
        return KcatConsumer(cluster.sandbox.start(f"kcat -G {group}", command))


def records(cluster: Cluster) -> None:
    cluster.run("topic create records")
    headers = (("trace", b"1"), ("empty", b""), ("null", None), ("trace", b"2"))
    samples = [Record(k, v, headers) for k, v in [(b"k", BULK), (None, b"v"), (b"gone", None)]]
    native = [*samples, Record(b"", b"", (), 1), Record(None, "größe".encode())]
    expected: list[Record] = []
    began = int(time.time() * 1000)
    for codec in CODECS:
        (before,) = cluster.partitions("records", "bytes")
        flags = f"-K: -Z -H trace=1 -H empty= -H null -H trace=2 -X compression.type={codec}"
        run(
            cluster, f"-P -t records -X {IDEMPOTENT} {flags}", [f"k:{BULK.decode()}", ":v", "gone:"]
        )
        check_growth(codec, cluster.partitions("records", "bytes")[0] - before)
        cluster.produce("records", native, f"-z {codec}")
        expected += [sample._replace(timestamp=began) for sample in samples] + native

    log = cluster.consume("records")
    # kcat stamps its records with the present, and the native ones are older than that.
    found = [r._replace(timestamp=min(r.timestamp, began)) for _, _, r in log]
    same("what stamplog read", found, expected)
    same("what kcat read", list(map(parse, run(cluster, "-C -t records -e -J"))), log)


def queries(cluster: Cluster) -> None:
    cluster.run("topic create queried --partitions 3")
    start = 1_700_000_000_000
    cluster.produce(
        "queried", [Record(None, b"%d" % n, (), start + 10 * n) for n in range(10)], "-p 0"
    )

    def listed() -> bool:
        metadata = json.loads(run(cluster, "-L -J -t queried")[0])
        brokers = {broker["id"]: broker["name"] for broker in metadata["brokers"]}
        leaders = [partition["leader"] for partition in metadata["topics"][0]["partitions"]]
        primaries = cluster.partitions("queried", "primary")
        return brokers == dict(enumerate(cluster.kafka)) and leaders == primaries

    cluster.wait("metadata with every node and primary", listed)
    contains("\n".join(run(cluster, "-L -t missing")), "Unknown topic or partition")
    equal("by time", run(cluster, f"-Q -t queried:0:{start + 55}"), ["queried [0] offset 6"])
    equal("the last two", run(cluster, "-C -t queried -p 0 -o -2 -e"), ["8", "9"])
    between = f"-o s@{start + 15} -o e@{start + 45}"
    equal("between times", run(cluster, f"-C -t queried -p 0 {between} -e"), ["2", "3", "4"])


def version() -> str:
    text = subprocess.run(["kcat", "-V"], capture_output=True, text=True, check=True).stdout
    return "kcat {}, librdkafka {}".format(*re.findall(r"(?:Version|librdkafka) ([\d.]+)", text))


PART = Part(
    installs=["kcat"],
    version=version,
    scenarios={
        "records": records,
        "queries": queries,
        "group": partial(groups.default, Kcat()),
        "cooperative": partial(groups.cooperative, Kcat()),
        "static": partial(groups.static, Kcat()),
        **failover.of_librdkafka(Kcat()),
        "security": partial(security.logins, Kcat()),
    },
)
