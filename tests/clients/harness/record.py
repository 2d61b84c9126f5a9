"""A record, and its text forms: the probes' line, and the JSON of `stamplog`."""

import base64
import json
from typing import Any, NamedTuple

Headers = tuple[tuple[str, bytes | None], ...]


class Record(NamedTuple):
    key: bytes | None
    value: bytes | None
    headers: Headers = ()
    timestamp: int = 1_700_000_000_000

    def to_line(self) -> str:
        words = [str(self.timestamp), to_word(self.key), to_word(self.value)]
        for name, value in self.headers:
            words += [to_word(name.encode()), to_word(value)]
        return " ".join(words)

    @staticmethod
    def from_line(line: str) -> "Record":
        timestamp, *words = line.split()
        key, value, *rest = map(from_word, words)
        names = [(name or b"").decode() for name in rest[::2]]
        return Record(key, value, tuple(zip(names, rest[1::2], strict=True)), int(timestamp))

    def to_json(self) -> str:
        headers = [{"name": name, "value": _to_json(value)} for name, value in self.headers]
        fields = {"key": _to_json(self.key), "value": _to_json(self.value), "headers": headers}
        return json.dumps(fields | {"timestamp": self.timestamp})

    @staticmethod
    def from_json(fields: Any) -> "Record":
        headers = tuple((h["name"], _from_json(h["value"])) for h in fields["headers"])
        key, value = _from_json(fields["key"]), _from_json(fields["value"])
        return Record(key, value, headers, fields["timestamp"])


class Stored(NamedTuple):
    """A record at its place. These sort into the order of the log."""

    partition: int
    offset: int
    record: Record


def numbered(numbers: range) -> list[Record]:
    """Records whose values are these numbers, with keys that reach every partition."""
    return [Record(b"key-%d" % (n % 97), b"%d" % n) for n in numbers]


def number(stored: Stored) -> int:
    return int(stored.record.value or b"")


def to_word(data: bytes | None) -> str:
    return "-" if data is None else f"x{data.hex()}"


def from_word(word: str) -> bytes | None:
    return None if word == "-" else bytes.fromhex(word[1:])


def _to_json(data: bytes | None) -> dict[str, str] | None:
    return None if data is None else {"base64": base64.b64encode(data).decode()}


def _from_json(field: str | dict[str, str] | None) -> bytes | None:
    if isinstance(field, dict):
        return base64.b64decode(field["base64"])
    return None if field is None else field.encode()
