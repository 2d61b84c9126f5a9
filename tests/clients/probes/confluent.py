"""The probe for confluent-kafka. README.md has its language."""

import sys
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from functools import partial
from typing import Any

from confluent_kafka import (
    Consumer,
    ConsumerGroupTopicPartitions,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    NewTopic,
    OffsetSpec,
    ResourceType,
)


def parse_settings(words: Iterable[str]) -> dict[str, Any]:
    return dict(word.split("=", 1) for word in words)


def to_word(data: str | bytes | None) -> str:
    if data is None:
        return "-"
    return "x" + (data.encode() if isinstance(data, str) else data).hex()


def from_word(word: str) -> bytes | None:
    return None if word == "-" else bytes.fromhex(word[1:])


def say(*words: object) -> None:
    sys.stdout.write(" ".join(map(str, words)) + "\n")
    sys.stdout.flush()


def input_ended(read: Any) -> threading.Event:
    """Calls `read` with each line of the input, on another thread, while this one polls."""
    ended = threading.Event()

    def run() -> None:
        try:
            for line in sys.stdin:
                read(line.strip())
        finally:
            ended.set()

    threading.Thread(target=run, daemon=True).start()
    return ended


def parse_record(line: str) -> dict[str, Any]:
    """As arguments for `Producer.produce`."""
    timestamp, *words = line.split()
    key, value, *rest = map(from_word, words)
    names = [(name or b"").decode() for name in rest[::2]]
    headers = list(zip(names, rest[1::2], strict=True))
    return {"key": key, "value": value, "headers": headers, "timestamp": int(timestamp)}


def serve(handle: Callable[[list[str]], Iterable[object]]) -> None:
    """Prints one line for each request."""
    for line in sys.stdin:
        try:
            say("ok", *handle(line.split()))
        except KafkaException as failure:
            print(failure, file=sys.stderr)
            code = failure.args[0].code()
            # librdkafka has a number of its own for this.
            say("error", KafkaError.PRODUCER_FENCED if code == KafkaError._FENCED else code)


def produce(topic: str, settings: dict[str, Any]) -> None:
    producer = Producer(settings)

    def delivered(line: str, error: KafkaError | None, message: Message) -> None:
        if error:
            raise KafkaException(error)
        say("record", message.partition(), message.offset(), line)

    def send(line: str) -> None:
        producer.produce(topic, **parse_record(line), on_delivery=partial(delivered, line))

    ended = input_ended(send)
    while not ended.is_set():
        producer.poll(0.05)
    producer.flush()


def consume(topic: str, settings: dict[str, Any]) -> None:
    def report(event: str, _: Consumer, partitions: list[TopicPartition]) -> None:
        say(event, *(partition.partition for partition in partitions))

    consumer = Consumer(settings | {"auto.offset.reset": "earliest"})
    assigned, revoked = partial(report, "assigned"), partial(report, "revoked")
    consumer.subscribe([topic], on_assign=assigned, on_revoke=revoked)
    ended = input_ended(lambda _: None)
    while not ended.is_set():
        if (message := consumer.poll(0.05)) is None:
            continue
        if error := message.error():
            raise KafkaException(error)
        headers = message.headers() or []
        assert isinstance(headers, list)
        fields = [message.key(), message.value(), *(field for pair in headers for field in pair)]
        place = message.partition(), message.offset()
        say("record", *place, message.timestamp()[1], *map(to_word, fields))
    consumer.close()


class Transactor:
    def __init__(self, topic: str, settings: dict[str, Any]) -> None:
        self._producer = Producer(settings)
        self._producer.init_transactions()
        self._consumer = None
        if "group.id" in settings:
            own = {"auto.offset.reset": "earliest", "enable.auto.commit": False}
            self._consumer = Consumer(settings | own)
            self._consumer.subscribe([topic])

    def answer(self, request: list[str]) -> Iterable[object]:
        match request:
            case ["begin"]:
                self._producer.begin_transaction()
            case ["commit"]:
                self._producer.commit_transaction()
            case ["abort"]:
                self._producer.abort_transaction()
            case ["send", topic, *words]:
                message = self._send(topic, **parse_record(" ".join(words)))
                return [message.partition(), message.offset()]
            case ["copy", topic, count]:
                self._copy(topic, int(count))
            case _:
                raise ValueError(f"unknown request {request}")
        return []

    def _send(self, topic: str, **fields: Any) -> Message:
        reports: list[Message] = []
        self._producer.produce(topic, **fields, on_delivery=lambda _, sent: reports.append(sent))
        # After a fatal error, `flush` would go on to the callback and raise a SystemError.
        while not reports:
            self._producer.poll(0.05)
        if error := reports[0].error():
            raise KafkaException(error)
        return reports[0]

    def _copy(self, topic: str, count: int) -> None:
        consumer = self._consumer
        assert consumer is not None
        for message in consumer.consume(count):
            if error := message.error():
                raise KafkaException(error)
            self._send(topic, key=message.key(), value=message.value())
        positions = consumer.position(consumer.assignment())
        self._producer.send_offsets_to_transaction(positions, consumer.consumer_group_metadata())

    def close(self) -> None:
        if self._consumer is not None:
            self._consumer.close()


def transact(topic: str, settings: dict[str, Any]) -> None:
    transactor = Transactor(topic, settings)
    serve(transactor.answer)
    transactor.close()


def only(futures: dict[Any, Future[Any]]) -> Any:
    (future,) = futures.values()
    return future.result()


def answer(admin: AdminClient, request: list[str]) -> Iterable[object]:
    match request:
        case ["create", topic, partitions, *configs]:
            new = NewTopic(topic, int(partitions), config=parse_settings(configs))
            only(admin.create_topics([new]))
        case ["grow", topic, partitions]:
            only(admin.create_partitions([NewPartitions(topic, int(partitions))]))
        case ["delete", topic]:
            only(admin.delete_topics([topic]))
        case ["topics"]:
            return admin.list_topics().topics
        case ["leaders", topic]:
            states = admin.list_topics().topics[topic].partitions
            return [states[partition].leader for partition in sorted(states)]
        case ["get", topic, name]:
            configs_by_name = only(
                admin.describe_configs([ConfigResource(ResourceType.TOPIC, topic)])
            )
            return [configs_by_name[name].value]
        case ["set", topic, name, value]:
            entry = ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
            resource = ConfigResource(ResourceType.TOPIC, topic, incremental_configs=[entry])
            only(admin.incremental_alter_configs([resource]))
        case ["truncate", topic, offset]:
            return [
                only(admin.delete_records([TopicPartition(topic, 0, int(offset))])).low_watermark
            ]
        case ["offset", topic, time]:
            ends = {"-2": OffsetSpec.earliest(), "-1": OffsetSpec.latest()}
            spec = ends.get(time) or OffsetSpec.for_timestamp(int(time))
            return [only(admin.list_offsets({TopicPartition(topic, 0): spec})).offset]
        case ["stable", topic]:
            end = {TopicPartition(topic, 0): OffsetSpec.latest()}
            level = IsolationLevel.READ_COMMITTED
            return [only(admin.list_offsets(end, isolation_level=level)).offset]
        case ["groups"]:
            listed = admin.list_consumer_groups().result()
            if listed.errors:
                raise KafkaException(listed.errors[0])
            return [group.group_id for group in listed.valid]
        case ["members", group]:
            members = only(admin.describe_consumer_groups([group])).members
            return [len(member.assignment.topic_partitions) for member in members]
        case ["committed", group, topic]:
            asked = ConsumerGroupTopicPartitions(group, [TopicPartition(topic, 0)])
            return [only(admin.list_consumer_group_offsets([asked])).topic_partitions[0].offset]
        case ["delete-group", group]:
            only(admin.delete_consumer_groups([group]))
        case _:
            raise ValueError(f"unknown request {request}")
    return []


def main(role: str, bootstrap: str, topic: str = "", *words: str) -> None:
    settings = parse_settings(words) | {"bootstrap.servers": bootstrap}
    if role == "admin":
        serve(partial(answer, AdminClient(settings)))
    else:
        {"produce": produce, "consume": consume, "transact": transact}[role](topic, settings)


if __name__ == "__main__":
    main(*sys.argv[1:])
