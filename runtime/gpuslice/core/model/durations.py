"""Lengths of time, as people write and read them."""

import re

from gpuslice.core.model.errors import Refusal, quoted

MINUTE, HOUR, DAY = 60, 3600, 86_400
_UNITS = {"s": 1, "m": MINUTE, "h": HOUR, "d": DAY, "w": 7 * DAY}
_PART = r"(\d{1,9}(?:\.\d{1,9})?) ?([smhdw]) ?"


def parse_duration(field: str, value: object) -> float:
    """In seconds. A capital M could be a month, so it is refused."""
    text = str(value).strip()
    is_plain = "M" not in text and re.fullmatch(f"(?:{_PART}){{1,5}}", text.lower(), re.ASCII)
    parts = re.findall(_PART, text.lower()) if is_plain else []
    if seconds := sum(float(count) * _UNITS[unit] for count, unit in parts):
        return seconds
    raise Refusal(f"{field} is {quoted(value)}; write a time with its unit, such as 90s, 30m, 2h or 7d")


def format_duration(seconds: float) -> str:
    """The two largest units, as kubectl shows an age."""
    left, parts = max(int(seconds), 0), list[str]()
    for unit in "dhms":
        count, left = divmod(left, _UNITS[unit])
        if count or parts:
            parts.append(f"{count}{unit}" * bool(count))
    return "".join(parts[:2]) or "0s"
