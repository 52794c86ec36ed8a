"""Times and durations as people type and read them."""

import re
import time
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import lru_cache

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
_DAYS_AGO = {"": 0, "TODAY": 0, "YESTERDAY": 1}
_NAMED_DAY = re.compile(r"(TODAY|YESTERDAY|(?=\d\d:))\s*(\d\d:.*)?")
_ZONE_NAME = re.compile(r"(.*\d)\s+([A-Z]{3,5})")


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


def parse_time(text: str, now_ns: int, utc: bool = False) -> int:
    """Read `now-1d`, `2h` (ago), an epoch number, or a date or time of day.

    One without a zone is local, unless `utc`.
    """
    time_ns = _parse_time(text.strip(), now_ns, utc)
    if not EARLIEST <= time_ns <= LATEST:
        raise BadInput(f"{text!r} is outside the years 1678 to 2261")
    return time_ns


def _parse_time(text: str, now_ns: int, utc: bool) -> int:
    if text == "now":
        return now_ns
    if text.startswith("now+"):
        return now_ns + parse_duration(text.removeprefix("now+"))
    if text.startswith("now-") or _DURATION.fullmatch(text.removesuffix(" ago")):
        return now_ns - parse_duration(text.removeprefix("now-").removesuffix(" ago"))
    if re.fullmatch(rf"-?{_NUMBER}", text):
        if text != "0" and not looks_like_epoch(text):
            raise BadInput(
                f"{text!r} does not look like an epoch time; write a date like 2026-03-01, "
                "or give a unit, like 90m"
            )
        return int(Decimal(text) * epoch_unit_ns(float(text)))
    try:
        moment = _moment(text, now_ns, utc)
    except BadInput:
        raise
    except (ValueError, OverflowError):
        raise BadInput(
            f"{text!r} is not a time; write one like 2h, yesterday, '2026-03-01 14:00' "
            "or 1790000000"
        ) from None
    # datetime stops at microseconds.
    finer = re.search(r"[.,]\d{6}(\d{1,3})", text)
    nanoseconds = int(finer[1].ljust(3, "0")) if finer else 0
    return (moment - _EPOCH) // timedelta(microseconds=1) * 1000 + nanoseconds


def _moment(text: str, now_ns: int, utc: bool) -> datetime:
    spelling = re.sub(r"(?:^|(?<=[ T]))(?=\d:\d\d)", "0", text.upper())  # 9:30
    if named := _NAMED_DAY.fullmatch(spelling):
        today = datetime.fromtimestamp(now_ns // SECOND, UTC if utc else None).date()
        day = today - timedelta(days=_DAYS_AGO[named[1]])
        spelling = f"{day} {named[2] or ''}".strip()
    zoned = _ZONE_NAME.fullmatch(spelling)
    spelling, zone = zoned.groups() if zoned else (spelling, None)
    moment = datetime.fromisoformat(re.sub(r" (?=[-+]\d)", "", spelling))
    if moment.tzinfo:
        return moment
    if zone == "UTC" or (utc and not zone):
        return moment.replace(tzinfo=UTC)

    # The two differ in the hour that a change of the clocks skips or repeats.
    readings = sorted({moment.replace(fold=fold).astimezone() for fold in (0, 1)})
    real = [each for each in readings if each.replace(tzinfo=None) == moment]
    if ":" not in spelling and not zone:  # a day starts even if its midnight is skipped
        return real[0] if real else readings[-1]
    if not real:
        raise BadInput(f"{text!r} does not exist here: the clocks went forward over it")
    fitting = [each for each in real if not zone or (each.tzname() or "").upper() == zone]
    if len(fitting) != 1:
        fault = f"is not in {zone} here" if zone else "came twice, as the clocks went back"
        raise BadInput(f"{text!r} {fault}; write {' or '.join(map(datetime.isoformat, real))}")
    return fitting[0]


def format_time(time_ns: int) -> str:
    """RFC 3339 in UTC, with as many decimals as the time needs."""
    minute, rest_ns = divmod(time_ns, MINUTE)
    seconds, nanoseconds = divmod(rest_ns, SECOND)
    fraction = f".{nanoseconds:09d}".rstrip("0") if nanoseconds else ""
    return f"{_utc_minute(minute)}:{seconds:02d}{fraction}Z"


def format_clock_time(time_ns: int, utc: bool = False) -> str:
    """`2026-03-01 14:00:00 CET`, with 3, 6 or 9 decimals if needed. `parse_time` reads it."""
    minute, rest_ns = divmod(time_ns, MINUTE)
    seconds, nanoseconds = divmod(rest_ns, SECOND)
    fraction = f".{nanoseconds:09d}".removesuffix("000").removesuffix("000") if nanoseconds else ""
    start, zone = _clock_minute(minute, None if utc else time.tzname)
    return f"{start}:{seconds:02d}{fraction} {zone}"


@lru_cache(1 << 14)
def _utc_minute(minute: int) -> str:
    day, minute = divmod(minute, 24 * 60)
    return f"{_utc_day(day)}T{minute // 60:02d}:{minute % 60:02d}"


@lru_cache(1 << 10)
def _utc_day(day: int) -> str:
    return f"{_EPOCH + timedelta(days=day):%Y-%m-%d}"


@lru_cache(1 << 14)
def _clock_minute(minute: int, local_zone: tuple[str, str] | None) -> tuple[str, str]:
    moment = _EPOCH + timedelta(minutes=minute)
    if local_zone:
        moment = moment.astimezone()
    return f"{moment:%Y-%m-%d %H:%M}", moment.tzname() or ""
