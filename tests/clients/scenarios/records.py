"""What one protocol writes, the other reads, with every codec."""

from harness.checks import same
from harness.client import IDEMPOTENT, Client
from harness.cluster import Cluster
from harness.record import Record, Stored

CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]
# Longer than a block of snappy or lz4, and too long to share a batch of the Java client.
BULK = b"squeeze me " * 9000
SAMPLES = [
    Record(
        b"key", b"value", (("trace", b"1"), ("other", b"2"), ("trace", b"3")), 1_700_000_000_500
    ),
    Record(None, b"no key, and older than the record before", (), 1_600_000_000_000),
    Record(b"", b"", (("empty", b""), ("null", None), ("größe", b"\xff\x00")), 1),
    Record(b"tombstone", None),
    Record(None, None),
    Record(bytes(range(256)), "größe\n\r\0".encode()),
    Record(b"bulk", BULK),
]


def check_growth(codec: str, grown: int) -> None:
    """A client that takes a codec for unsupported just sends its batches uncompressed."""
    compressed = grown < len(BULK) // 2
    assert compressed == (codec != "none"), f"with {codec}, the log grew by {grown} bytes"


def round_trip(client: Client, cluster: Cluster) -> None:
    cluster.run("topic create records")
    for codec in CODECS:
        (before,) = cluster.partitions("records", "bytes")
        producer = client.producer(cluster, "records", f"compression.type={codec}", IDEMPOTENT)
        producer.send(SAMPLES)
        producer.close()
        check_growth(codec, cluster.partitions("records", "bytes")[0] - before)
        cluster.produce("records", SAMPLES, f"-z {codec}")

    expected = [Stored(0, n, record) for n, record in enumerate(SAMPLES * 2 * len(CODECS))]
    same("what stamplog read", cluster.consume("records"), expected)
    consumer = client.consumer(cluster, "records", "records")
    cluster.wait("every record", lambda: len(consumer.records()) >= len(expected))
    consumer.close()
    same("what the client read", consumer.records(), expected)
