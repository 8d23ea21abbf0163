"""The encoding of a text file that a user has saved."""

import codecs

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def encoding_of(content: bytes) -> str:
    """By its byte-order mark, which decoding then drops. UTF-8 if it has none."""
    return next((name for mark, name in _MARKS.items() if content.startswith(mark)), "utf-8-sig")
