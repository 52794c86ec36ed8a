"""Line protocol by regular expressions, one line at a time: the twin of the compiled parser."""

import math
import re

_TAG_TEXT = r"(?:[^ ,=\n]|(?<=\\)[ ,=])+(?<!\\)"
_MEASUREMENT = r"(?:[^ ,\n]|(?<=\\)[ ,])+(?<!\\)"
_VALUE = r'"(?:[^"\\]|\\.)*"|[^ ,\r\n"][^ ,\r\n]*'
_FIELD = rf"({_TAG_TEXT})=({_VALUE})"
_LINE = re.compile(
    rf" *(?P<measurement>{_MEASUREMENT})(?P<tags>(?:,{_TAG_TEXT}={_TAG_TEXT})*)"
    rf" +(?P<fields>{_FIELD}(?:,{_FIELD})*)(?: +(?P<time>-?[0-9]+))? *\r?",
    re.DOTALL,
)
_BOOLEANS = dict.fromkeys(["t", "T", "true", "True", "TRUE"], 1)
_BOOLEANS |= dict.fromkeys(["f", "F", "false", "False", "FALSE"], 0)


def value(text):
    """(type, value); raises ValueError."""
    if text.startswith('"'):
        return "text", re.sub(r'\\([\\"])', r"\1", text[1:-1])
    if text in _BOOLEANS:
        return "int", _BOOLEANS[text]
    if re.fullmatch(r"-?[0-9]+i", text) and -(2**63) <= int(text[:-1]) < 2**63:
        return "int", int(text[:-1])
    if re.fullmatch(r"[0-9]+u", text) and int(text[:-1]) < 2**64:
        return "uint", int(text[:-1])
    number = re.fullmatch(r"-?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?", text)
    if number and math.isfinite(float(text)):
        return "float", float(text).hex()
    raise ValueError(text)


def line(text, now_ns):
    """[(labels, time, type, value)] for a line in nanoseconds; raises ValueError."""
    if re.fullmatch(r"[ \t\r]*(#.*)?", text):
        return []
    match = _LINE.fullmatch(text)
    if not match:
        raise ValueError(text)
    measurement = re.sub(r"\\([ ,])", r"\1", match["measurement"])
    tags = re.findall(rf",({_TAG_TEXT})=({_TAG_TEXT})", match["tags"])
    labels = {_unescape(name): _unescape(tag) for name, tag in tags}
    time_ns = now_ns if match["time"] is None else int(match["time"])
    if len(labels) < len(tags) or not -(2**63) + 2 <= time_ns <= now_ns + 86_400 * 10**9:
        raise ValueError(text)
    rows = []
    for field, raw in re.findall(rf"(?:^|,){_FIELD}", match["fields"], re.DOTALL):
        name = measurement if field == "value" else f"{measurement}_{_unescape(field)}"
        if re.search(r"[\x00-\x1f\x7f]", name + match["tags"]):
            raise ValueError(text)
        rows.append(({"__name__": name, **labels}, time_ns, *value(raw)))
    return rows


def _unescape(text):
    return re.sub(r"\\([ ,=])", r"\1", text)
