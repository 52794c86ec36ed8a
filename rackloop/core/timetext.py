"""Times and durations as people type and read them."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from rackloop.core.clock import DAY, EARLIEST, HOUR, LATEST, MILLISECOND, MINUTE, SECOND
from rackloop.core.errors import BadInput

_UNITS = {
    "y": 365 * DAY,
    "w": 7 * DAY,
    "d": DAY,
    "h": HOUR,
    "m": MINUTE,
    "s": SECOND,
    "ms": MILLISECOND,
    "us": 1000,
    "ns": 1,
}
_NUMBER = r"\d+(?:\.\d+)?"
_TERM = re.compile(rf"({_NUMBER})(ms|us|ns|[ywdhms])")
_DURATION = re.compile(rf"(?:{_TERM.pattern})+")
_FIRST_EPOCH = 10**8  # smaller numbers are years, elapsed seconds or a spreadsheet's days
_COMPACT_DATE = re.compile(r"20\d\d(0[1-9]|1[0-2])[0-3]\d[0-2]\d([0-5]\d){0,2}")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def parse_duration(text: str) -> int:
    """Nanoseconds in `90s`, `1h30m` or `0.5d`."""
    if not _DURATION.fullmatch(text):
        raise BadInput(f"{text!r} is not a duration; write one like 30s, 5m, 1h30m or 7d")
    return int(sum(Decimal(number) * _UNITS[unit] for number, unit in _TERM.findall(text)))


def format_duration(duration_ns: int) -> str:
    """The inverse of `parse_duration`, in days and smaller units."""
    terms = []
    for unit, size in _UNITS.items():
        if size <= DAY and duration_ns >= size:
            count, duration_ns = divmod(duration_ns, size)
            terms.append(f"{count}{unit}")
    return "".join(terms) or "0s"


def looks_like_epoch(number: str) -> bool:
    """False for 2026, 3600 and 202603011400, whose writers hardly mean the 1970s."""
    return float(number.replace(",", ".")) >= _FIRST_EPOCH and not _COMPACT_DATE.fullmatch(number)


def epoch_unit_ns(number: float) -> int:
    """The unit (s, ms, us or ns) in which an epoch number is a date from 1973 on."""
    for unit_ns in (SECOND, MILLISECOND, 1000):
        if abs(number) * unit_ns < 1e20:
            return unit_ns
    return 1


def parse_time(text: str, now_ns: int) -> int:
    """Read `now`, `now-1d`, `2h` (ago), an epoch number or an ISO date (local unless zoned)."""
    time_ns = _parse_time(text.strip(), now_ns)
    if not EARLIEST <= time_ns <= LATEST:
        raise BadInput(f"{text!r} is outside the years 1678 to 2261")
    return time_ns


def _parse_time(text: str, now_ns: int) -> int:
    if text == "now":
        return now_ns
    if text.startswith("now+"):
        return now_ns + parse_duration(text.removeprefix("now+"))
    if text.startswith("now-") or _DURATION.fullmatch(text):
        return now_ns - parse_duration(text.removeprefix("now-"))
    if re.fullmatch(rf"-?{_NUMBER}", text):
        if text != "0" and not looks_like_epoch(text):
            raise BadInput(
                f"{text!r} does not look like an epoch time; write a date like 2026-03-01, "
                "or give a unit, like 90m"
            )
        return int(Decimal(text) * epoch_unit_ns(float(text)))
    try:
        moment = datetime.fromisoformat(text).astimezone(UTC)
    except (ValueError, OverflowError):
        raise BadInput(
            f"{text!r} is not a time; write one like 2h, now-1d, '2026-03-01 14:00' or 1790000000"
        ) from None
    # datetime stops at microseconds.
    finer = re.search(r"[.,]\d{6}(\d{1,3})", text)
    nanoseconds = int(finer[1].ljust(3, "0")) if finer else 0
    return (moment - _EPOCH) // timedelta(microseconds=1) * 1000 + nanoseconds


def format_time(time_ns: int) -> str:
    """RFC 3339 in UTC, with as many decimals as the time needs."""
    seconds, nanoseconds = divmod(time_ns, SECOND)
    fraction = f".{nanoseconds:09d}".rstrip("0") if nanoseconds else ""
    return f"{_EPOCH + timedelta(seconds=seconds):%Y-%m-%dT%H:%M:%S}{fraction}Z"
