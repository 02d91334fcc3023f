"""Measuring and shortening text without a font library."""

import re
import unicodedata
from functools import lru_cache

FONT = "Helvetica, Arial, 'Liberation Sans', sans-serif"  # these three share their widths

# Widths of the printable ASCII characters, in hundredths of the font size.
_WIDTHS = {
    character: width
    for width, characters in {
        23: "ijl'|",
        28: " !,./:;I[\\]ft·",
        34: '()-`r{}"',
        40: "*",
        50: "Jcksvxyz^",
        56: "#$0123456789?L_abdeghnopquƒ",
        61: "+<=>~FTZ×≤",
        67: "&ABEKPSVXY",
        73: "CDHNRUw",
        78: "GOQ",
        84: "Mm",
    }.items()
    for character in characters
}
_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


@lru_cache(maxsize=8192)
def width(text: str, size: float, *, bold: bool = False) -> float:
    total = sum(_WIDTHS.get(c) or (0 if unicodedata.combining(c) else 100) for c in text)
    return total * size / 100 * (1.08 if bold else 1)


@lru_cache(maxsize=8192)
def shorten(text: str, most: int) -> str:
    """One printable line. A long one loses its middle, since names differ at their ends."""
    text = printable(text).replace("\n", "\\n")
    if len(text) <= most:
        return text
    *scopes, last = text.split("/")
    if len(scopes) > 1 and len(ending := f"…/{scopes[-1]}/{last}") <= most:
        return ending  # a layer's name says more than the model's
    if scopes and (room := most - len(scopes[-1]) - 3 * (len(scopes) > 1) - 2) >= 4:
        return f"{'…/' * (len(scopes) > 1)}{scopes[-1]}/…{last[-room:]}"
    head = (most - 1) * 2 // 5
    return text[:head] + "…" + text[head + 1 - most :]


def printable(text: str) -> str:
    """With escapes for the characters that XML cannot hold."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)
