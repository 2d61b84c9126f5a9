"""Members come and go, and a group's positions outlive them."""

from harness.checks import equal, same
from harness.client import Client, Consumer
from harness.cluster import Cluster
from harness.record import number, numbered

PARTITIONS = frozenset(range(4))
# A member hears of a rebalance by its heartbeat, by default after up to 3 s.
BRISK = "heartbeat.interval.ms=200"


class Group:
    """A group, with a topic of the same name."""

    def __init__(self, client: Client, cluster: Cluster, name: str) -> None:
        self._client, self._cluster, self._name = client, cluster, name
        self._everyone: list[Consumer] = []
        self._written = 0
        cluster.run(f"topic create {name} --partitions {len(PARTITIONS)}")

    def join(self, *settings: str) -> Consumer:
        member = self._client.consumer(self._cluster, self._name, self._name, *settings)
        self._everyone.append(member)
        return member

    def wait_for_shares(self, *members: Consumer) -> None:
        def shared() -> bool:
            shares = [member.assignment() for member in members]
            even = all(len(share) * len(members) == len(PARTITIONS) for share in shares)
            return even and frozenset().union(*shares) == PARTITIONS

        self._cluster.wait(f"even shares for {len(members)} members", shared)

    def write(self, count: int) -> range:
        numbers = range(self._written, self._written + count)
        self._cluster.produce(self._name, numbered(numbers))
        self._written += count
        return numbers

    def write_and_read(self, count: int = 200) -> None:
        """All members so far must between them have read each record once."""

        def read() -> list[int]:
            return sorted(number(r) for member in self._everyone for r in member.records())

        self.write(count)
        self._cluster.wait("the members to read", lambda: len(set(read())) == self._written)
        same("what the members read", read(), range(self._written))

    def describe(self) -> tuple[int, int]:
        """The number of members, and the lag."""
        description = self._cluster.json(f"group describe {self._name}")
        return len(description["members"]), description["lag"]


def default(client: Client, cluster: Cluster) -> None:
    group = Group(client, cluster, "shared")
    first, second = group.join(), group.join()
    group.wait_for_shares(first, second)
    group.write_and_read()
    equal("members", group.describe()[0], 2)
    second.close()
    group.wait_for_shares(first)
    group.write_and_read()
    first.close()
    # Some clients do not wait for the answer to their LeaveGroup.
    cluster.wait("an empty group", lambda: group.describe()[0] == 0)
    equal("members and lag", group.describe(), (0, 0))

    # The empty group moves to Stamplog's own protocol, and back.
    unread = group.write(30)
    equal("members and lag", group.describe(), (0, 30))
    same("read over gRPC", sorted(map(number, cluster.consume("shared", "-g shared"))), unread)
    unread = group.write(100)
    last = group.join()
    cluster.wait("the rest", lambda: len(last.records()) >= len(unread))
    last.close()
    same("read after the move back", sorted(map(number, last.records())), unread)


def cooperative(client: Client, cluster: Cluster) -> None:
    group = Group(client, cluster, "cooperative")
    assignor = f"partition.assignment.strategy={client.assignors.cooperative}"
    first = group.join(assignor, BRISK)
    group.wait_for_shares(first)
    second = group.join(assignor, BRISK)
    group.wait_for_shares(first, second)
    moved = second.assignment()
    group.write_and_read()
    second.close()
    group.wait_for_shares(first)
    group.write_and_read()
    revoked = [p for gained, partitions in first.changes() if not gained for p in partitions]
    equal("the partitions that the first member gave up", sorted(revoked), sorted(moved))
    first.close()


def static(client: Client, cluster: Cluster) -> None:
    """Each member is replaced in turn, so one of them is the group's leader."""
    group = Group(client, cluster, "static")
    # franz-go's new leader plans afresh, and asks for a rebalance if that plan differs from the one
    # in force. Its default assignor's often does; that of `range` depends only on the instances.
    assignor = f"partition.assignment.strategy={client.assignors.range}"

    def join(index: int) -> Consumer:
        return group.join(f"group.instance.id=instance-{index}", assignor, BRISK)

    members = [join(0), join(1)]
    group.wait_for_shares(*members)
    for index in range(2):
        other = members[1 - index]
        share, changes = members[index].assignment(), other.changes()
        members[index].process.kill()
        members[index] = join(index)
        group.wait_for_shares(*members)
        equal("the successor's partitions", members[index].assignment(), share)
        equal("rebalances of the other member", other.changes(), changes)
    group.write_and_read()
    equal("members", group.describe()[0], 2)
    for member in members:
        member.close()
