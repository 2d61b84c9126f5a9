"""The Python example for users, over gRPC with freshly generated stubs."""

import os
import sys
from importlib.metadata import version
from pathlib import Path

from harness.checks import contains, equal, same
from harness.cluster import NODES, Cluster
from harness.part import Part
from harness.paths import ROOT
from harness.process import Process

EXAMPLE = ROOT / "client" / "examples" / "python"


def generate(cluster: Cluster) -> None:
    path = f"PATH={Path(sys.executable).parent}:{os.environ['PATH']}"
    cluster.sandbox.run("generate.sh", ["env", path, str(EXAMPLE / "generate.sh"), "stubs"])


def example(cluster: Cluster, node: int, arguments: str) -> Process:
    # Unlike running the file, this does not prefer stubs that somebody has generated beside it.
    command = ["env", f"PYTHONPATH=stubs:{EXAMPLE}", sys.executable, "-B", "-m", "example"]
    command += [*arguments.split(), "--node", cluster.grpc[node]]
    return cluster.sandbox.start(f"example.py {arguments}", command)


def round_trip(cluster: Cluster) -> None:
    generate(cluster)
    producer = example(cluster, 0, "produce greetings")
    producer.write(["hello", "größe"])
    equal("offsets", producer.finish(), ["0", "1"])
    cluster.run("produce greetings", ["from stamplog"])

    # At least two of the nodes are not the primary.
    consumers = [example(cluster, node, "consume greetings --offset 1 --count 2") for node in NODES]
    for consumer in consumers:
        equal("records", consumer.finish(), ["1 größe", "2 from stamplog"])
    contains("\n".join(line for c in consumers for line in c.stderr), "following NOT_PRIMARY")

    mistaken = example(cluster, 0, "consume missing")
    equal("exit status", mistaken.end(), 1)
    contains("\n".join(mistaken.stderr), "error: ", "missing")


def failover(cluster: Cluster) -> None:
    generate(cluster)
    cluster.run("topic create numbers")
    (primary,) = cluster.partitions("numbers", "primary")
    lines = [f"line {n}" for n in range(600)]
    consumer = example(cluster, primary, "consume numbers --count 600")
    consumer.may_end = True
    producer = example(cluster, primary, "produce numbers")
    producer.write(lines[:1])
    cluster.wait("the first record", lambda: consumer.stdout)
    producer.write(lines[1:500])
    cluster.wait("a stream of records", lambda: len(producer.stdout) > 20)
    cluster.kill(primary)
    producer.write(lines[500:])

    same("offsets", producer.finish(), [str(n) for n in range(600)])
    same("records", consumer.finish(), [f"{n} {line}" for n, line in enumerate(lines)])
    same("the log", cluster.run("consume numbers --until-end"), lines)
    cluster.restart(primary)


PART = Part(
    installs=[],
    version=lambda: f"grpcio {version('grpcio')}",
    scenarios={"round-trip": round_trip, "failover": failover},
)
