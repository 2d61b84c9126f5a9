"""Kafka's own command-line tools. Many exit 0 after an error, so each effect is checked too."""

import json
import re
from collections.abc import Iterable

from harness.checks import contains, equal, same
from harness.client import Login
from harness.cluster import NODES, Cluster
from harness.jvm import jar_version, java
from harness.part import Part
from harness.process import Process
from harness.record import Record, numbered
from harness.secure import ADMIN_PASSWORD, SecureCluster
from parts.java import PROBE
from scenarios.transactions import PATIENT, Writer, check_log

CLASSES = {
    "topics": "TopicCommand",
    "configs": "ConfigCommand",
    "consumer-groups": "consumer.group.ConsumerGroupCommand",
    "get-offsets": "GetOffsetShell",
    "delete-records": "DeleteRecordsCommand",
    "log-dirs": "LogDirsCommand",
    "transactions": "TransactionsCommand",
    "acls": "AclCommand",
    "console-producer": "ConsoleProducer",
    "console-consumer": "consumer.ConsoleConsumer",
    "producer-perf-test": "ProducerPerformance",
    "consumer-perf-test": "ConsumerPerformance",
}


def start(cluster: Cluster, line: str) -> Process:
    """Starts what `kafka-NAME.sh ARGUMENT...` would, for the line `NAME ARGUMENT...`."""
    name, *arguments = line.split()
    command = java("kafka-tools", f"org.apache.kafka.tools.{CLASSES[name]}")
    return cluster.sandbox.start(
        line, [*command, "--bootstrap-server", cluster.bootstrap, *arguments]
    )


def tool(cluster: Cluster, line: str, lines: Iterable[str] = ()) -> str:
    """Runs a tool, and returns its output with one space between columns."""
    process = start(cluster, line)
    process.write(lines)
    output = process.finish()
    complaints = [x for x in output + process.stderr if re.search("Exception|ERROR|^Error", x)]
    equal(f"complaints of {line}", complaints, [])
    return "\n".join(" ".join(text.split()) for text in output).strip()


def refusal(cluster: Cluster, line: str, lines: Iterable[str] = ()) -> str:
    process = start(cluster, line)
    process.write(lines)
    process.end()
    return "\n".join(process.stdout + process.stderr)


def topics(cluster: Cluster) -> None:
    create = "topics --create --topic made --partitions 2 --replication-factor 3"
    # This tool refuses names that Kafka lacks before it sends anything, so `durability` is out.
    tool(cluster, f"{create} --config flush.messages=1 --config cleanup.policy=compact")
    made = cluster.json("topic describe made")
    equal("the new topic", (made["durability"], made["compact"]), ("persisted", True))
    contains(refusal(cluster, create), "already exists")
    assert "made" in tool(cluster, "topics --list").split()

    tool(cluster, "topics --alter --topic made --partitions 4")
    primaries = cluster.partitions("made", "primary")
    described = tool(cluster, "topics --describe --topic made")
    contains(described, "PartitionCount: 4 ReplicationFactor: 3", "cleanup.policy=compact")
    contains(described, *(f"Partition: {n} Leader: {node} " for n, node in enumerate(primaries)))
    equal("under-replicated", tool(cluster, "topics --describe --under-replicated-partitions"), "")

    tool(cluster, "topics --delete --topic made")
    assert "made" not in cluster.topics()


def configs(cluster: Cluster) -> None:
    def limits() -> tuple[int | None, int]:
        topic = cluster.json("topic describe tuned")
        return topic["retention_ms"], topic["segment_bytes"]

    cluster.run("topic create tuned")
    command = "configs --entity-type topics --entity-name tuned"
    tool(cluster, f"{command} --alter --add-config retention.ms=3600000,segment.bytes=2097152")
    equal("after adding", limits(), (3_600_000, 2_097_152))
    contains(
        tool(cluster, f"{command} --describe"), "retention.ms=3600000", "segment.bytes=2097152"
    )
    tool(cluster, f"{command} --alter --delete-config retention.ms")
    equal("after deleting", limits(), (None, 2_097_152))
    contains(
        tool(cluster, f"{command} --describe --all"), "retention.ms=-1", "durability=replicated"
    )
    contains(refusal(cluster, f"{command} --alter --add-config no.such=1"), "no.such")
    contains(tool(cluster, "configs --entity-type brokers --entity-name 0 --describe --all"), "=")


def console(cluster: Cluster) -> None:
    cluster.run("topic create typed")
    parsing = "--reader-property parse.key=true --reader-property parse.headers=true"
    lines = ["a:1,a:2\tada\tpaid", "b:3\tgrace\tshipped"]
    tool(cluster, f"console-producer --topic typed {parsing}", lines)
    expected = [
        (b"ada", b"paid", (("a", b"1"), ("a", b"2"))),
        (b"grace", b"shipped", (("b", b"3"),)),
    ]
    equal("the log", [stored.record[:3] for stored in cluster.consume("typed")], expected)

    printing = "--formatter-property print.key=true --formatter-property print.headers=true"
    read = tool(
        cluster, f"console-consumer --topic typed --from-beginning --max-messages 2 {printing}"
    )
    equal("in a group", read, "a:1,a:2 ada paid\nb:3 grace shipped")
    read = tool(cluster, "console-consumer --topic typed --partition 0 --offset 1 --max-messages 1")
    equal("from an offset", read, "shipped")


def consumer_groups(cluster: Cluster) -> None:
    def committed() -> list[int]:
        return [p["committed"] for p in cluster.json("group describe billing")["partitions"]]

    cluster.run("topic create bills")
    # Ten records, a second apart from 2023-11-14T22:13:20Z on.
    cluster.produce("bills", [Record(None, b"", (), (1_700_000_000 + n) * 1000) for n in range(10)])
    member = start(
        cluster, "console-consumer --topic bills --group billing --from-beginning --max-messages 11"
    )
    cluster.wait("the member to read", lambda: len(member.stdout) == 10)
    command = "consumer-groups --group billing"
    contains(tool(cluster, f"{command} --describe --state"), "range Stable 1")
    contains(tool(cluster, f"{command} --describe --members"), "/127.0.0.1 console-consumer 1")
    contains(refusal(cluster, f"{command} --delete"), "GroupNotEmptyException")
    member.may_end = True
    cluster.run("produce bills", ["the last that it reads", "unread", "unread"])
    member.finish()

    assert "billing" in tool(cluster, "consumer-groups --list").split()
    contains(tool(cluster, f"{command} --describe"), "billing bills 0 11 13 2 ")
    for target, offset in [
        ("--to-earliest", 0),
        ("--to-datetime 2023-11-14T22:13:25.500Z", 6),
        ("--shift-by -2", 4),
    ]:
        tool(cluster, f"{command} --reset-offsets --topic bills {target} --execute")
        equal(f"the position after {target}", committed(), [offset])

    cluster.run("topic create spare")
    tool(cluster, f"{command} --reset-offsets --topic spare --to-latest --execute")
    equal("positions in two topics", committed(), [4, 0])
    contains(tool(cluster, f"{command} --delete-offsets --topic spare"), "Successful")
    equal("positions in one topic", committed(), [4])
    contains(tool(cluster, f"{command} --delete"), "successful")
    assert "billing" not in cluster.groups()


def offsets(cluster: Cluster) -> None:
    cluster.run("topic create cut --partitions 2")
    times = [1000, 2000, 9000, 4000, 5000]
    cluster.produce("cut", [Record(None, b"", (), time) for time in times], "-p 0")
    equal("ends", tool(cluster, "get-offsets --topic cut"), "cut:0:5\ncut:1:0")
    equal("by time", tool(cluster, "get-offsets --topic cut --time 1500"), "cut:0:1")
    equal("newest", tool(cluster, "get-offsets --topic cut --time max-timestamp"), "cut:0:2")

    request = {"version": 1, "partitions": [{"topic": "cut", "partition": 0, "offset": 3}]}
    (cluster.sandbox.folder / "cut.json").write_text(json.dumps(request))
    contains(tool(cluster, "delete-records --offset-json-file cut.json"), "low_watermark: 3")
    equal("starts", tool(cluster, "get-offsets --topic cut --time earliest"), "cut:0:3\ncut:1:0")
    equal("what is left", [stored.offset for stored in cluster.consume("cut")], [3, 4])


def log_dirs(cluster: Cluster) -> None:
    cluster.run("topic create sized")
    cluster.produce("sized", numbered(range(1000)))
    (size,) = cluster.partitions("sized", "bytes")
    report = json.loads(tool(cluster, "log-dirs --describe --topic-list sized").splitlines()[-1])
    found = sorted(
        (broker["broker"], partition["partition"], partition["size"])
        for broker in report["brokers"]
        for folder in broker["logDirs"]
        for partition in folder["partitions"]
    )
    same("replicas", found, [(node, "sized-0", size) for node in NODES])


def transactions(cluster: Cluster) -> None:
    def rows(arguments: str) -> list[dict[str, str]]:
        header, *lines = tool(cluster, f"transactions {arguments}").splitlines()
        return [dict(zip(header.split(), line.split(), strict=True)) for line in lines]

    cluster.run("topic create pending")
    cluster.run("produce pending", ["before the transaction"])
    before = cluster.consume("pending")
    writer = Writer(PROBE, cluster, "pending", PATIENT)
    aborted = writer.write("pending", range(3))
    producer = cluster.transactions()["pending"]["producer_id"]

    expected = {"TransactionalId": "pending", "ProducerId": producer, "TransactionState": "Ongoing"}
    (row,) = rows("list")
    equal("listed", {name: row[name] for name in expected}, expected)
    expected |= {"TransactionTimeoutMs": "600000", "TopicPartitions": "pending-0"}
    (row,) = rows("describe --transactional-id pending")
    equal("described", {name: row[name] for name in expected}, expected)
    producers = {
        row["ProducerId"]: row for row in rows("describe-producers --topic pending --partition 0")
    }
    equal("its first offset", producers[producer]["CurrentTransactionStartOffset"], "1")
    # With that timeout the tool suspects every open transaction, and asks its coordinator.
    equal("hanging", rows("find-hanging --topic pending --max-transaction-timeout 0"), [])

    tool(cluster, "transactions forceTerminateTransaction --transactionalId pending")
    check_log(cluster, "pending", before, aborted)
    writer.expect_outdated("commit")
    writer.process.finish()


def acls(beside: Cluster) -> None:
    def listed(arguments: str = "") -> set[str]:
        """Each as `TYPE NAME PATTERN USER OPERATION`."""
        found = set()
        for block in tool(cluster, f"{command} --list {arguments}").split("Current ACLs")[1:]:
            (resource,) = re.findall(r"resourceType=(\w+), name=(\S+), patternType=(\w+)", block)
            entry = r"principal=User:(\w+), host=\*, operation=(\w+), permissionType=ALLOW"
            found |= {" ".join(resource + words) for words in re.findall(entry, block)}
        return found

    cluster = SecureCluster(beside)
    cluster.run("stream create shop")
    cluster.run("topic create shop/orders")
    cluster.create_user("app", "the password of app", home="shop")
    for user, password in [("admin", ADMIN_PASSWORD), ("app", "the password of app")]:
        settings = PROBE.settings(Login("SCRAM-SHA-512", user, password))
        (cluster.sandbox.folder / f"{user}.properties").write_text("\n".join(settings))
    command, as_app = "acls --command-config admin.properties", "--command-config app.properties"
    produce = f"console-producer --topic orders {as_app}"
    consume = f"console-consumer --topic orders --group bill-1 {as_app} --from-beginning"
    consume += " --max-messages 1"
    producer = "--allow-principal User:app --producer --topic orders"

    tool(cluster, f"{command} --add {producer}")
    writing = {f"TOPIC orders LITERAL app {right}" for right in ["WRITE", "DESCRIBE", "CREATE"]}
    equal("a producer's", listed("--topic orders"), writing)
    tool(cluster, produce, ["paid"])
    equal("the log", cluster.run("consume shop/orders --until-end"), ["paid"])
    contains(refusal(cluster, consume), "GroupAuthorizationException")

    consumer = "--allow-principal User:app --consumer --topic ord --group bill-"
    tool(cluster, f"{command} --add {consumer} --resource-pattern-type prefixed")
    reading = {f"TOPIC ord PREFIXED app {right}" for right in ["READ", "DESCRIBE"]}
    reading.add("GROUP bill- PREFIXED app READ")
    equal("with a consumer's", listed("--principal User:app"), writing | reading)
    equal("what it read", tool(cluster, consume), "paid")
    contains("\n".join(cluster.run("user describe app")), "shop/orders", "shop/ord*", "shop/bill-*")

    contains(refusal(cluster, f"acls {as_app} --list"), "ClusterAuthorizationException")
    denial = f"{command} --add --deny-principal User:app --operation Read --topic orders"
    contains(refusal(cluster, denial), "InvalidRequestException")

    tool(cluster, f"{command} --remove --force {producer}")
    equal("after the removal", listed(), reading | {"CLUSTER kafka-cluster LITERAL admin ALL"})
    contains(refusal(cluster, produce, ["refused"]), "TopicAuthorizationException")
    equal("the log at last", cluster.run("consume shop/orders --until-end"), ["paid"])
    cluster.close()


def perf_tests(cluster: Cluster) -> None:
    count = 50_000
    cluster.run("topic create load --partitions 3")
    load = f"--topic load --num-records {count}"
    sent = tool(cluster, f"producer-perf-test {load} --record-size 200 --throughput -1")
    contains(sent.splitlines()[-1], f"{count} records sent")
    equal("records in the log", sum(cluster.partitions("load", "end_offset")), count)
    header, figures = tool(cluster, f"consumer-perf-test {load} --timeout 60000").splitlines()[-2:]
    row = dict(zip(header.split(", "), figures.split(", "), strict=True))
    equal("records read", row["data.consumed.in.nMsg"], str(count))


PART = Part(
    installs=["kafka-tools", "java"],
    version=lambda: jar_version("kafka-tools", "kafka-tools"),
    scenarios={
        "topics": topics,
        "configs": configs,
        "console": console,
        "consumer-groups": consumer_groups,
        "offsets": offsets,
        "log-dirs": log_dirs,
        "transactions": transactions,
        "acls": acls,
        "perf-tests": perf_tests,
    },
)
