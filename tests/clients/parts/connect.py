"""Kafka Connect in distributed mode, by the recipes of docs/connect.md."""

import json
from collections import defaultdict

from harness import recipes
from harness.checks import equal, same
from harness.cluster import NODES, Cluster
from harness.jvm import jar_version
from harness.part import Part
from harness.postgres import Postgres
from harness.pump import pumping
from harness.worker import Worker


def files(cluster: Cluster) -> str:
    source, sink = (cluster.sandbox.folder / name for name in ("in.txt", "out.txt"))
    lines: list[str] = []

    def append() -> None:
        # Only ASCII: the source stores its position in characters, and resumes by bytes.
        line = f"line {len(lines)}"
        with source.open("a") as file:
            file.write(f"{line}\n")
        lines.append(line)

    def copied() -> list[str]:
        return sink.read_text().split("\n")[:-1] if sink.exists() else []

    def wait_for_progress(when: str) -> None:
        mark = len(lines)
        cluster.wait(f"new lines {when}", lambda: len(set(copied())) > mark)

    workers = [Worker(cluster), Worker(cluster)]
    for worker in workers:
        worker.wait_until_ready()
    for topic in ("connect-configs", "connect-offsets"):
        settings = cluster.json(f"topic describe {topic}")
        equal(topic, (settings["compact"], settings["durability"]), (True, "persisted"))
    cluster.run("topic create lines")
    append()
    # One of the two has to forward its request to the leader.
    workers[0].create(recipes.connector("file-in"))
    workers[1].create(recipes.connector("file-out"))

    with pumping(append, 0.005):
        cluster.kill_in_turn(NODES, wait_for_progress)
    cluster.wait("the last line", lambda: lines[-1] in copied())

    # A new worker has only Stamplog to tell it of the connectors and how far they were.
    for worker in workers:
        worker.stop()
    append()
    successor = Worker(cluster)
    cluster.wait("the new worker to go on", lambda: lines[-1] in copied())
    successor.stop()
    same("the copy", copied(), lines)
    equal("the sink's lag", cluster.json("group describe connect-file-out")["lag"], 0)
    return f"{len(lines)} lines, none lost or doubled"


def debezium(cluster: Cluster) -> str:
    topic = "shop.public.orders"
    worker = Worker(cluster)
    postgres = Postgres(cluster.sandbox)
    postgres.run(recipes.blocks("sql")[0])
    postgres.run("INSERT INTO orders VALUES (0, 'old')")
    expected: dict[int, list[str]] = {0: ["r old"]}

    connector = recipes.connector("shop")
    connector["config"]["database.port"] = str(postgres.port)
    worker.wait_until_ready()
    worker.create(connector)
    cluster.wait("the topic", lambda: topic in cluster.topics())
    equal("durability", cluster.json(f"topic describe {topic}")["durability"], "persisted")
    cluster.wait("the snapshot", lambda: sum(cluster.partitions(topic, "end_offset")))

    psql = cluster.sandbox.start("psql", postgres.psql())

    def change() -> None:
        row = len(expected)
        statements = [f"INSERT INTO orders VALUES ({row}, 'new');"]
        statements += [f"UPDATE orders SET state = 'paid' WHERE id = {row};"]
        events = ["c new", "u paid"]
        if row % 3 == 0:
            statements += [f"DELETE FROM orders WHERE id = {row};"]
            events += ["d", "tombstone"]
        psql.write(statements)
        expected[row] = events

    def streamed() -> dict[int, list[str]]:
        events = defaultdict(list)
        for _, _, record in cluster.consume(topic):
            value = json.loads(record.value or b'{"op": "tombstone"}')
            state = f" {value['after']['state']}" if value.get("after") else ""
            events[json.loads(record.key or b"")["id"]].append(value["op"] + state)
        return events

    def wait_for_progress(when: str) -> None:
        row = len(expected)
        cluster.wait(f"new changes {when}", lambda: row in streamed())

    with pumping(change, 0.05):
        cluster.kill_in_turn(NODES, wait_for_progress)
    psql.finish()
    total = sum(map(len, expected.values()))
    cluster.wait("the last change", lambda: sum(cluster.partitions(topic, "end_offset")) >= total)
    worker.wait_until_running("shop")
    worker.stop()
    same("each row's events", sorted(streamed().items()), sorted(expected.items()))
    return f"{total} events, none lost or doubled"


def version() -> str:
    jars = [("connect", "connect-runtime"), ("debezium", "debezium-connector-postgres")]
    return ", ".join(jar_version(*jar) for jar in jars)


PART = Part(
    installs=["connect", "debezium", "postgresql"],
    version=version,
    scenarios={"files": files, "debezium": debezium},
)
