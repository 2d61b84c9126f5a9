"""Comparisons whose failures say what differed."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import TypeVar

T = TypeVar("T")


def equal(what: str, found: T, expected: T) -> None:
    assert found == expected, f"{what}: expected {expected!r:.500}, found {found!r:.500}"


def same(what: str, found: Sequence[T], expected: Sequence[T]) -> None:
    """For long sequences: names only the first difference."""
    for index, (left, right) in enumerate(zip_longest(found, expected)):
        if left != right:
            equal(f"{what} ({len(found)} for {len(expected)}), at index {index}", left, right)


def contains(text: str, *pieces: str) -> None:
    for piece in pieces:
        assert piece in text, f"expected {piece!r} in:\n{text}"
