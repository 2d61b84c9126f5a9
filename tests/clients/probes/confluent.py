"""The probe for confluent-kafka. README.md has its language."""

import sys
import threading
from collections.abc import Iterable
from concurrent.futures import Future
from functools import partial
from typing import Any

from confluent_kafka import (
    Consumer,
    ConsumerGroupTopicPartitions,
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


def produce(topic: str, settings: dict[str, Any]) -> None:
    producer = Producer(settings)

    def delivered(line: str, error: KafkaError | None, message: Message) -> None:
        if error:
            raise KafkaException(error)
        say("record", message.partition(), message.offset(), line)

    def send(line: str) -> None:
        timestamp, *words = line.split()
        key, value, *rest = map(from_word, words)
        names = [(name or b"").decode() for name in rest[::2]]
        producer.produce(
            topic,
            key=key,
            value=value,
            headers=list(zip(names, rest[1::2], strict=True)),
            timestamp=int(timestamp),
            on_delivery=partial(delivered, line),
        )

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


def administer(settings: dict[str, Any]) -> None:
    admin = AdminClient(settings)
    for line in sys.stdin:
        try:
            say("ok", *answer(admin, line.split()))
        except KafkaException as failure:
            print(failure, file=sys.stderr)
            say("error", failure.args[0].code())


def main(role: str, bootstrap: str, topic: str = "", *words: str) -> None:
    settings = parse_settings(words) | {"bootstrap.servers": bootstrap}
    if role == "admin":
        administer(settings)
    else:
        {"produce": produce, "consume": consume}[role](topic, settings)


if __name__ == "__main__":
    main(*sys.argv[1:])
