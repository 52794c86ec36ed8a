"""Dates as people write them, respelt in ISO 8601.

pandas's lenient reader is no use here: it takes GMT+1 for an hour west of Greenwich, fills in
what is missing, and needs a fifth of a millisecond for each date.
"""

import re
from functools import lru_cache

YEAR_LAST = re.compile(r"(\d\d?)([./-])(\d\d?)\2(\d{4})")
_YEAR_FIRST = re.compile(r"(\d{4})[./-](\d\d?)[./-](\d\d?)")
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d(:\d\d(:\d\d(\.\d+)?)?(Z|[-+]\d\d:\d\d)?)?)?")
_CLOCK = re.compile(
    r"""(?<!\d) (?P<hour>\d\d?) (?P<rest>:\d\d (:\d\d ([.,]\d+)?)?) (?!\d)
    \s* (?P<half>[ap]m)? \s* (?P<utc>z|utc|gmt)?
    (\s* (?P<sign>[-+]) (?P<hours>\d\d?) :? (?P<minutes>\d\d)? (?!\d)
        (\s [a-z]{3,5}$ | \s \(.*\)$)?  # beside an offset, the zone's name adds nothing
    )?""",
    re.IGNORECASE | re.VERBOSE,
)
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec"
_FILLERS = "mon tue wed thu fri sat sun st nd rd th at"
_BESIDE_CLOCK = " T,_-:"


def respell(text: str, day_first: bool) -> str:
    """Empty unless all of the text is understood. The fields' ranges are not checked."""
    if _ISO.fullmatch(text):
        return text
    clock = _CLOCK.search(text)
    if not clock:
        return _date(text, "", day_first)
    date = _date(text[: clock.start()].rstrip(_BESIDE_CLOCK), text[clock.end() :], day_first)
    hour = int(clock["hour"])
    if not date or (clock["half"] and hour > 12):
        return ""
    if clock["half"]:
        hour = hour % 12 + 12 * (clock["half"].lower() == "pm")
    zone = "Z" if clock["utc"] else ""
    if clock["sign"]:
        zone = f"{clock['sign']}{clock['hours']:0>2}:{clock['minutes'] or '00'}"
    return f"{date}T{hour:02}{clock['rest'].replace(',', '.')}{zone}"


def is_zoned(respelt: str) -> bool:
    return len(respelt) > len("2026-03-01T14:00") and (respelt[-1] == "Z" or respelt[-6] in "+-")


@lru_cache(maxsize=1024)
def _date(before: str, after: str, day_first: bool) -> str:
    """From the text on either side of the time of day."""
    if not after and (date := _YEAR_FIRST.fullmatch(before)):
        year, month, day = date.groups()
    elif not after and (date := YEAR_LAST.fullmatch(before)):
        month, day, year = date.group(3, 1, 4) if day_first else date.group(1, 3, 4)
    else:
        words = re.findall(r"[^\W\d]+|\d+", f"{before} {after}".lower())
        names = [word[:3] for word in words if word.isalpha() and word[:3] not in _FILLERS.split()]
        numbers = sorted(filter(str.isdecimal, words), key=len)
        if len(names) != 1 or names[0] not in _MONTHS.split():
            return ""
        if not re.fullmatch(r"\d\d? \d{4}", " ".join(numbers)):
            return ""
        month, (day, year) = str(_MONTHS.split().index(names[0]) + 1), numbers
    return f"{year}-{month:0>2}-{day:0>2}"
