"""Produces and consumes over gRPC, with nothing but the stubs that generate.sh makes."""

import argparse
import itertools
import secrets
import sys
import time
from collections.abc import Callable, Iterable
from typing import TypeVar

import grpc

from stamplog.v1 import stamplog_pb2 as api
from stamplog.v1.stamplog_pb2_grpc import StamplogStub

Response = TypeVar("Response")

RETRY_SECONDS = 60
ATTEMPT_SECONDS = 10
# After these, the request may or may not have taken effect. Every request below is safe to repeat.
RETRIABLE = {
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.UNKNOWN,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.CANCELLED,
}


class StamplogError(Exception):
    """A call has failed for good."""

    def __init__(self, error: api.Error) -> None:
        super().__init__(error.message)
        self.code = error.code


def error_of(failure: grpc.RpcError) -> api.Error:
    """Stamplog's own account of a failure. One of gRPC itself has only a message."""
    for trailer in failure.trailing_metadata() or ():
        if trailer.key == "stamplog-error-bin":
            return api.Error.FromString(trailer.value)
    return api.Error(message=failure.details())


class Connection:
    """Talks to one node at a time, and moves to wherever a partition's primary is."""

    def __init__(self, address: str) -> None:
        self._addresses = [address]
        self._open(address)

    def _open(self, address: str) -> None:
        # A batch may be larger than the 4 MiB that gRPC accepts by default.
        self._channel = grpc.insecure_channel(address, [("grpc.max_receive_message_length", -1)])
        self._stub = StamplogStub(self._channel)

    def _move(self, error: api.Error) -> None:
        if error.code == api.ERROR_CODE_NOT_PRIMARY and error.primary.address:
            address = error.primary.address
            print(f"following NOT_PRIMARY to {address}", file=sys.stderr)
        else:
            address = secrets.choice(self._addresses)
        self._channel.close()
        self._open(address)

    def call(self, attempt: Callable[[StamplogStub], Response]) -> Response:
        deadline = time.monotonic() + RETRY_SECONDS
        while True:
            try:
                return attempt(self._stub)
            except grpc.RpcError as failure:
                error = error_of(failure)
                if failure.code() not in RETRIABLE or time.monotonic() > deadline:
                    raise StamplogError(error) from failure
                self._move(error)
                time.sleep(0.05)

    def learn_nodes(self, topic: str) -> None:
        """Finds the other nodes, in case this one dies."""
        nodes = self.call(lambda stub: stub.Locate(api.LocateRequest(name=topic), ATTEMPT_SECONDS))
        self._addresses = [node.address for node in nodes.nodes if node.address]


def create_topic(connection: Connection, topic: str) -> None:
    request = api.CreateTopicRequest(topic=topic, request_id=secrets.randbits(64))
    try:
        connection.call(lambda stub: stub.CreateTopic(request, ATTEMPT_SECONDS))
    except StamplogError as error:
        if error.code != api.ERROR_CODE_TOPIC_EXISTS:
            raise


def produce(connection: Connection, topic: str, partition: int, lines: Iterable[bytes]) -> None:
    """Appends a record for each line, and prints its offset."""
    # With an id and a sequence, a retry gets the first attempt's offset and writes nothing.
    producer = api.ProducerSequence(producer_id=secrets.randbits(63))
    request = api.AppendRequest(topic=topic, partition=partition, producer=producer)
    for line in lines:
        del request.records[:]
        request.records.add(value=line.removesuffix(b"\n"))
        response = connection.call(lambda stub: stub.Append(request, ATTEMPT_SECONDS))
        request.producer.sequence += len(request.records)
        print(response.base_offset, flush=True)


def read(connection: Connection, topic: str, partition: int, offset: int) -> Iterable[api.Record]:
    """Follows a partition from an offset."""
    request = api.ReadRequest(topic=topic, partition=partition, offset=offset, max_wait_ms=1000)
    while True:
        response = connection.call(lambda stub: stub.Read(request, ATTEMPT_SECONDS))
        for gap in response.gaps:
            print(f"offsets {gap.start_offset}..{gap.end_offset} may be lost", file=sys.stderr)
        yield from response.records
        request.offset = response.next_offset


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["produce", "consume"])
    parser.add_argument("topic", help="produce creates it if it is missing")
    parser.add_argument("--node", default="127.0.0.1:7400", help="any node's HOST:PORT")
    parser.add_argument("--partition", type=int, default=0)
    parser.add_argument("--offset", type=int, default=0, help="where consume starts")
    parser.add_argument("--count", type=int, help="consume stops after so many records")
    arguments = parser.parse_args()

    connection = Connection(arguments.node)
    if arguments.command == "produce":
        create_topic(connection, arguments.topic)
    connection.learn_nodes(arguments.topic)
    if arguments.command == "produce":
        produce(connection, arguments.topic, arguments.partition, sys.stdin.buffer)
    else:
        records = read(connection, arguments.topic, arguments.partition, arguments.offset)
        for record in itertools.islice(records, arguments.count):
            print(record.offset, record.value.decode(errors="replace"), flush=True)


if __name__ == "__main__":
    try:
        main()
    except StamplogError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
