"""Counts the edits between sentences, with rapidfuzz's bit-parallel Levenshtein distance.

rapidfuzz compares strings by their characters, but the items of a list by their hashes, which two different
words can share. So it is never given words: each word becomes a number, or one character, that is its own.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance.Levenshtein import distance

Sentences = Sequence[str]
Symbols = Sequence[str | list[int]]
"""Sentences, each as a string with one character a symbol, or as a list of small numbers."""

_PIECE_CHARACTERS = 1 << 17
"""Sentences are split in pieces of about this size, whose arrays fit in the cache."""
_FEWEST_CHARACTERS, _MOST_CHARACTERS = 4_000, 1 << 20
"""NumPy splits a piece between these sizes. Python is faster on less; more could run out of characters."""
_SLOT_BITS = 18
_FIRST_SYMBOL = 0x10000
"""From here on there are no surrogates, which a decoder would refuse."""
_WIDE_SPACES = "\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
"""The white space of `str.split` that is not ASCII."""
_HEAD_MASKS = np.array([(1 << 8 * min(size, 8)) - 1 for size in range(17)], np.uint64)
_TAIL_MASKS = np.array([(1 << 8 * max(size - 8, 0)) - 1 for size in range(17)], np.uint64)
"""For each size of a word, these pick its first 8 bytes and its next 8."""
_MIXERS = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xC2B2AE3D27D4EB4F)


def count_edits(preds: Symbols, target: Symbols) -> int:
    return sum(map(distance, preds, target))


def number_words(preds: Sentences, target: Sentences) -> tuple[Symbols, Symbols]:
    """Split sentences as `str.split` does. In a pair, two words have one symbol only if they are equal."""
    found: tuple[list[Any], list[Any]] = [], []
    for piece, characters in _pieces(preds, target):
        split = _as_characters if _FEWEST_CHARACTERS <= characters <= _MOST_CHARACTERS else _as_numbers
        sentences = split([*preds[piece], *target[piece]])
        found[0].extend(sentences[: len(sentences) // 2])
        found[1].extend(sentences[len(sentences) // 2 :])
    return found


def _pieces(preds: Sentences, target: Sentences) -> Iterator[tuple[slice, int]]:
    """Cut the pairs into runs of about `_PIECE_CHARACTERS`, and count each run's characters."""
    characters = sum(map(len, preds)) + sum(map(len, target))
    rows = max(len(preds) * _PIECE_CHARACTERS // max(characters, 1), 1)
    if rows >= len(preds):
        yield slice(None), characters
        return
    for start in range(0, len(preds), rows):
        piece = slice(start, start + rows)
        yield piece, sum(map(len, preds[piece])) + sum(map(len, target[piece]))


def _as_numbers(sentences: Sentences) -> list[list[int]]:
    number = defaultdict[str, int](count().__next__).__getitem__
    return [list(map(number, sentence.split())) for sentence in sentences]


def _as_characters(sentences: Sentences) -> list[str]:
    """Write each word as one character. This makes no Python object for a word, which is what takes time."""
    text, ends = _as_bytes(sentences)
    codes = np.frombuffer(text, np.uint8)
    is_space = (codes - 9 < 5) | (
        codes - 28 < 5
    )  # The bytes 9 to 13 and 28 to 32: a smaller one wraps round.
    edges = np.flatnonzero(is_space[1:] != is_space[:-1]) + 1
    starts = edges[::2].copy()
    symbols = _symbols(text, starts, edges[1::2] - starts)
    words = (symbols + _FIRST_SYMBOL).astype("<u4").tobytes().decode("utf-32-le")
    return [words[start:stop] for start, stop in pairwise([0, *np.searchsorted(starts, ends).tolist()])]


def _as_bytes(sentences: Sentences) -> tuple[bytes, NDArray[Any]]:
    """Join the sentences in UTF-8, with ASCII's white space alone, and return where each ends.

    A space comes before each sentence, and enough follow the last for any word to be read as 16 bytes.
    """
    joined = " ".join(["", *sentences, " " * 16])
    if joined.isascii():
        return joined.encode(), np.cumsum(np.fromiter(map(len, sentences), np.intp, len(sentences)) + 1)
    parts = [one.encode(errors="surrogatepass") for one in sentences]
    text = b" ".join([b"", *parts, b" " * 16])
    for space in (one.encode() for one in _WIDE_SPACES if one in joined):
        text = text.replace(space, b" " * len(space))
    return text, np.cumsum(np.fromiter(map(len, parts), np.intp, len(parts)) + 1)


def _symbols(text: bytes, starts: NDArray[Any], sizes: NDArray[Any]) -> NDArray[Any]:
    """Number the words by their slots in a hash table. Each is compared with the word that holds its slot."""
    windows: NDArray[np.uint64] = np.ndarray(len(text) - 7, "<u8", text, strides=(1,))
    head = windows[starts] & _HEAD_MASKS.take(sizes, mode="clip")
    tail = windows[8:][starts] & _TAIL_MASKS.take(sizes, mode="clip")
    slots: NDArray[np.int64] = ((head * _MIXERS[0] + tail * _MIXERS[1]) >> np.uint64(64 - _SLOT_BITS)).view(
        np.int64
    )
    table = np.empty(1 << _SLOT_BITS, np.int32)
    table[slots] = np.arange(len(slots), dtype=np.int32)
    holders = table[slots].astype(np.intp)
    differs = (head != head[holders]) | (tail != tail[holders]) | (sizes != sizes[holders])
    # A word that has lost its slot to another, or has more than 16 bytes, gets a number beyond the table.
    others = np.flatnonzero(differs | (sizes > 16))
    number = defaultdict[bytes, int](count(len(table)).__next__)
    spans = zip(starts[others].tolist(), sizes[others].tolist(), strict=True)
    slots[others] = [number[text[start : start + size]] for start, size in spans]
    return slots
