"""Seeded comparisons of the compiled parser with the naive one, and of its floats with float()."""

import math
import random
import struct
from decimal import Decimal

import numpy as np
import pytest

from rackloop.core.keys import is_utf8
from tests.wire import naive
from tests.wire.parsing import NOW, numbers_first

LETTERS = [*"aabbc", "é", "\\ ", "\\,", "\\=", "\\", '"', "#"]
VALUES = [
    *["1", "-0", "2.5", ".5", "5.", "1e3", "1E-3", "7i", "-7i", "7u", "t", "FALSE", "0.1e+1"],
    *[
        '"a b"',
        '"a,b=c"',
        r'"\""',
        r'"\\"',
        '""',
        "18446744073709551615u",
        "00000000000000000000012i",
    ],
]
DAMAGE = [*' ,="\\-.eiu09\t\r', "", "\x01"]


def random_line(rng):
    def word():
        return "".join(rng.choices(LETTERS, k=rng.randint(0, 2))) + rng.choice("abc")

    tags = "".join(f",{word()}={word()}" for _ in range(rng.randrange(4)))
    fields = [
        f"{rng.choice([word(), 'value'])}={rng.choice(VALUES)}" for _ in range(rng.randint(1, 3))
    ]
    stamp = rng.choice(["", f" {rng.randrange(-NOW, NOW)}", f"  {rng.randrange(100)} "])
    line = f"{word()}{tags} {','.join(fields)}{stamp}"
    while rng.random() < 0.4:
        place = rng.randrange(len(line))
        line = line[:place] + rng.choice(DAMAGE) + line[place + rng.randrange(2) :]
    return line


def expected(line):
    try:
        return naive.line(line, NOW)
    except ValueError:
        return None


@pytest.mark.parametrize("seed", range(3))
def test_random_lines(parse, seed):
    rng = random.Random(seed)
    lines = [random_line(rng) for _ in range(1200)]
    for line in lines:
        rows = parse(line, precision="ns")
        assert (None if parse.refusals else rows) == (
            expected(line) and numbers_first(expected(line))
        ), line
    assert 200 < sum(expected(line) is None for line in lines) < 800

    # In one body, and again in another order, so that the guesses are both right and wrong.
    lines = [line for line in lines if expected(line) is not None or '"' not in line]
    for _ in range(2):
        rng.shuffle(lines)
        rows = [row for line in lines for row in expected(line) or []]
        for _ in range(2):
            assert parse("\n".join(lines), precision="ns") == numbers_first(rows)
            assert sum(parse.receipt.refused.values()) == sum(
                expected(line) is None for line in lines
            )


def random_numbers(rng):
    anything = struct.unpack("<d", rng.randbytes(8))[0]
    usual = rng.random() * 10.0 ** rng.randint(-8, 20)
    for number in (anything, usual):
        if math.isfinite(number):
            yield repr(number)
            yield f"{number:.{rng.randrange(25)}e}"
    yield f"{usual:.{rng.randrange(30)}f}"
    # Halfway between two floats, and the nearest short decimals on either side.
    halfway = (Decimal(usual) + Decimal(math.nextafter(usual, math.inf))) / 2
    yield from (f"{halfway:.{digits}e}" for digits in (16, 17, 18, 27))
    yield str(2**53 + rng.randrange(2**12))
    for edge, suffix in ((2**63, "i"), (-(2**63), "i"), (2**64, "u"), (10**19, "u"), (2**65, "u")):
        yield f"{edge + rng.randint(-2, 2)}{suffix}"
    yield f"{rng.randrange(10 ** rng.randint(1, 21))}{rng.choice('iu')}"


EDGES = [
    *["4.9e-324", "2.4703282292062327e-324", "2.4703282292062328e-324", "2.2250738585072011e-308"],
    *["1.7976931348623157e308", "1.7976931348623158e308", "1.7976931348623159e308", "1e-400"],
    *[
        "0e999999999999999999999",
        "1e-999999999999999999999",
        "1e23",
        "0.000",
        "-0.0",
        "1" + "0" * 308,
    ],
    *["0." + "0" * 400 + "1e400", "18446744073709551616", "9007199254740993", "0x10", "1e", "inf"],
]


def test_a_timestamp_that_resembles_the_last_one_is_read_for_itself(parse):
    rng, lines, tail = random.Random(3), [], ""
    for _ in range(3000):
        if rng.random() < 0.1:
            tail = " " * rng.randint(1, 6) + str(NOW)[: rng.randint(0, 19)] + rng.choice(["", "\r"])
        elif tail and rng.random() < 0.3:
            place = rng.randrange(len(tail))
            tail = tail[:place] + rng.choice(["0", "7", "70", " ", "x", ""]) + tail[place + 1 :]
        lines.append(f"m value=1{tail}")
    alone = [parse(line, precision="ns") for line in lines]
    assert parse("\n".join(lines), precision="ns") == [row for rows in alone for row in rows]
    assert 300 < sum(map(len, alone)) < 2700


def test_numbers_are_read_as_python_reads_them(parse):
    rng = random.Random(1)
    texts = EDGES + [text for _ in range(12_000) for text in random_numbers(rng)]
    rows = parse("".join(f"m value={text} {time}\n" for time, text in enumerate(texts)))
    read = {time: (kind, value) for _, time, kind, value in rows}
    for time, text in enumerate(texts):
        try:
            value = naive.value(text)
        except ValueError:
            value = None
        assert read.get(time) == value, text


def test_utf8_is_what_python_decodes():
    rng = random.Random(2)
    edges = bytes.fromhex("41 7f 80 8f 90 9f a0 bf c0 c1 c2 df e0 e1 ed ef f0 f1 f4 f5 ff")
    for _ in range(20_000):
        text = bytes(rng.choices(edges, k=rng.randint(1, 4)))
        decodes = text.decode(errors="ignore").encode() == text
        assert is_utf8(np.frombuffer(bytearray(text), np.uint8), 0, len(text)) == decodes, text
