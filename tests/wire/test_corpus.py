"""InfluxData's line-protocol corpus."""

import base64
import json

from tests.shared_data import shared
from tests.wire.parsing import NOW, numbers_first

PRECISIONS = {"1ns": "ns", "1µs": "us", "1ms": "ms", "1s": "s", "1m0s": "m", "1h0m0s": "h"}

# How rackloop differs, by the start of the line. docs/line-protocol.md has the reasons.
DIFFERENCES = [
    (b"cpu value=1 92233720", "in_the_future"),
    *[(b"cpu,host=serverA,reg", "arrival time not rounded")] * 3,
    (b"cpu,tag0=value0,tag1", "too_many_labels"),
    (b"m,k=x\x01y v=1", "bad_text"),
]


def expected_rows(case):
    rows = []
    for point in case["output"]["result"] or []:
        labels = {tag["key"]: tag["value"] for tag in point["tags"]}
        for field in point["fields"]:
            name = point["name"] + ("" if field["key"] == "value" else f"_{field['key']}")
            [(kind, value)] = field["value"].items()
            kind, value = {
                "float": lambda value: ("float", float(value).hex()),
                "bool": lambda value: ("int", int(value)),
                "string": lambda value: ("text", value),
            }.get(kind, lambda value, kind=kind: (kind, value))(value)
            rows.append(({"__name__": name, **labels}, point["time"], kind, value))
    return numbers_first(rows)


def test_decoding(new_parsing):
    cases = json.loads(shared("line-protocol/corpus-nonfuzz.json").read_text())["decode"]
    parse, differing = new_parsing(), []
    for key, case in cases.items():
        given, text = case["input"], case["input"]["text"]
        body = text.encode() if isinstance(text, str) else base64.b64decode(text["binary"])
        rows = parse(body, precision=PRECISIONS[given["precision"]], db=key)
        for labels, *_ in rows:
            del labels["db"]
        rows = [
            (row[0], given["defaultTime"] if row[1] == NOW else row[1], *row[2:]) for row in rows
        ]
        if "error" in case["output"]:
            agrees = bool(parse.refusals)
        else:
            agrees = not parse.refusals and rows == expected_rows(case)
        if not agrees:
            unrounded = [row[1] for row in rows] == [given["defaultTime"]]
            how = "arrival time not rounded" if unrounded else parse.refusals[0][1]
            differing.append((body[:20], how))
    assert len(cases) == 240
    assert sorted(differing) == DIFFERENCES
