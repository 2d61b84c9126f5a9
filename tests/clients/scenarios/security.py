"""SASL over TLS: each mechanism works, and each refusal is the one that the client's users know."""

from collections.abc import Iterable
from itertools import product

from harness.checks import contains, equal, same
from harness.client import IDEMPOTENT, Client, Login
from harness.cluster import Cluster
from harness.process import Process
from harness.record import number, numbered
from harness.secure import SecureCluster

MECHANISMS = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]
USER, PASSWORD = "app", "the password of app"
RECORDS_EACH = 20


def logins(client: Client, beside: Cluster) -> None:
    cluster = SecureCluster(beside)
    cluster.run("stream create shop")
    for topic in ["shop/orders --partitions 3", "shop/wages", "default/orders"]:
        cluster.run(f"topic create {topic}")
    cluster.run("produce default/orders", ["-1"])
    cluster.run("produce shop/wages", ["-2"])
    cluster.create_user(USER, PASSWORD, home="shop")
    # Only the home stream, and no lack of permission, keeps it from the namesake.
    cluster.run(f"user grant {USER} read,write --topic shop/orders --topic default/orders")
    cluster.run(f"user grant {USER} read --group shop/app-*")
    (token,) = cluster.run(f"token create deploy --user {USER}")

    right = [Login(m, USER, secret) for m, secret in product(MECHANISMS, [PASSWORD, token])]
    _write_and_read(client, cluster, right)
    _forbidden(client, cluster, right[0])
    cluster.run(f"token revoke deploy --user {USER}")
    wrong = [Login(mechanism, USER, "a wrong password") for mechanism in MECHANISMS]
    wrong += [Login("SCRAM-SHA-256", "nobody", PASSWORD), Login("PLAIN", USER, token)]
    readers = [client.consumer(cluster, "orders", "app-0", *client.settings(w)) for w in wrong]
    _expect(cluster, [(reader.process, client.refusals.login) for reader in readers])

    equal("the namesake", cluster.run("consume default/orders --until-end"), ["-1"])
    equal("the forbidden topic", cluster.run("consume shop/wages --until-end"), ["-2"])
    cluster.close()


def _write_and_read(client: Client, cluster: Cluster, logins: list[Login]) -> None:
    settings = [client.settings(login) for login in logins]
    producers = [client.producer(cluster, "orders", IDEMPOTENT, *each) for each in settings]
    for index, producer in enumerate(producers):
        producer.send(numbered(range(index * RECORDS_EACH, (index + 1) * RECORDS_EACH)))
    for producer in producers:
        producer.close()
    log = cluster.consume("shop/orders")
    same("the log", sorted(map(number, log)), range(len(logins) * RECORDS_EACH))

    readers = [
        client.consumer(cluster, "orders", f"app-{index}", *each)
        for index, each in enumerate(settings)
    ]
    cluster.wait("every record", lambda: all(len(r.records()) >= len(log) for r in readers))
    for index, (login, reader) in enumerate(zip(logins, readers, strict=True)):
        reader.close()
        same(f"what was read with {login}", sorted(reader.records()), log)
        equal(f"the lag with {login}", cluster.json(f"group describe shop/app-{index}")["lag"], 0)


def _forbidden(client: Client, cluster: Cluster, login: Login) -> None:
    settings, refusals = client.settings(login), client.refusals
    writer = client.producer(cluster, "wages", *settings)
    writer.send(numbered(range(1)))
    assert writer.process.end() != 0, "a write to a forbidden topic succeeded"
    reader = client.consumer(cluster, "wages", "app-wages", *settings)
    member = client.consumer(cluster, "orders", "payroll", *settings)
    refused = [(writer.process, refusals.topic), (reader.process, refusals.topic)]
    _expect(cluster, [*refused, (member.process, refusals.group)])
    equal("what the refused read", reader.records() + member.records(), [])


def _expect(cluster: Cluster, refused: Iterable[tuple[Process, str]]) -> None:
    """Some clients exit on a refusal, and others report it and try again."""
    awaited = dict(refused)
    for process in awaited:
        process.may_end = True
    for process, words in awaited.items():
        _wait_for_words(cluster, process, words)


def _wait_for_words(cluster: Cluster, process: Process, words: str) -> None:
    def has_said() -> bool:
        return process.status is not None or words in "\n".join(process.stderr)

    cluster.wait(f"{words!r} from {process.name}", has_said)
    process.kill()
    contains("\n".join(process.stderr), words)
