"""Numbers as answers write them, read exactly."""

import re
from dataclasses import dataclass
from fractions import Fraction

_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_WORDS = "zero one two three four five six seven eight nine ten eleven twelve"
_SMALL = {word: Fraction(value) for value, word in enumerate(_WORDS.split())}

NUMBER = re.compile(
    r"(?<![\w.^])(?<!\^\{)(?P<sign>[-+])?[€£¥₹]?"
    r"(?:(?:(?P<whole>\d{1,30}) )?(?P<over>\d{1,30}) ?/ ?(?P<under>0*[1-9]\d{0,30})"
    r"|(?P<decimal>(?:(?:[1-9]\d{0,2}(?:[, ]\d{3}){1,30}(?!\d)|\d{1,200})(?:\.\d{1,200})?"
    r"|\.\d{1,200})(?:e[-+]?\d{1,3})?))(?!\d)"
    r"(?: ?(?:\\times|\\cdot|[x\u00d7*]) ?10\^\{?(?P<power>-?\d{1,3})\}?)?"
    rf"(?: (?P<scale>{'|'.join(_SCALES)})\b)?(?P<percent> ?%| percent\b)?",
    re.IGNORECASE | re.ASCII,
)
# The 2 in 2^3, 2π or √2 is not the value. The one in cm^2 is part of a unit.
_EXPRESSION = re.compile(r"\\(?:sqrt|pi|log|ln)|[√π]|[\d)][\^²³!]|\)/|/\(")


@dataclass(frozen=True)
class Number:
    value: Fraction
    percent: bool = False

    def equals(self, other: "Number") -> bool:
        """25% is both 25 and 0.25, since keys are written either way."""
        if self.percent == other.percent:
            return self.value == other.value
        percent, plain = (self, other) if self.percent else (other, self)
        return plain.value in (percent.value, percent.value / 100)


def as_number(text: str) -> Number | None:
    """None unless the text is one number and no more. A leading zero, as in 007, makes a code."""
    found = NUMBER.fullmatch(text)
    return _read(found) if found and not re.match(r"0\d", text) else None


def numbers_in(text: str) -> list[Number]:
    if text.casefold() in _SMALL:
        return [Number(_SMALL[text.casefold()])]
    if _EXPRESSION.search(NUMBER.sub("0", text)):
        return []
    return [_read(found) for found in NUMBER.finditer(text)]


def _read(found: re.Match[str]) -> Number:
    if found["decimal"]:
        value = Fraction(re.sub("[, ]", "", found["decimal"]))
    else:
        value = int(found["whole"] or 0) + Fraction(int(found["over"]), int(found["under"]))
    value *= Fraction(10) ** int(found["power"] or 0)
    value *= _SCALES.get((found["scale"] or "").lower(), 1)
    return Number(-value if found["sign"] == "-" else value, bool(found["percent"]))
