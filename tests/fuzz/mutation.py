"""Damage to bytes, and odd values in what is otherwise well formed."""

import copy
import re

NUMBERS = [0, -1, 1, 255, 65536, 2**31, 2**32, 2**53 + 1, 2**63 - 1, 2**63, -(2**63), 2**64 - 1]
FLOATS = [0.0, -0.5, 1e-320, 1e18, 1e308, -1e308, float("inf"), float("nan")]
TEXTS = [
    *("", " ", "\0", "a\nb", "é", "٣", "²", "\u2028", "{", "{x}", "%s", "[", "(", "*", "\\", '"'),
    *(
        "0s",
        "1ns",
        "999y",
        "9" * 30 + "d",
        "-1",
        "1e999",
        "1e999999999",
        "1e" + "9" * 30,
        "nan",
        "9" * 5000,
        "x" * 5000,
        "~nobody?",
    ),
    *("n[1-3]", "n[3-1]", "n[1-99999999]", "0001-01-01T00:00:00", "9999-12-31 23:59:59", "://["),
]
VALUES = [*NUMBERS, *FLOATS, *TEXTS, True, None, [], {}, [""], [[]], {"": ""}, {"a": {}}, b"\xff"]
_DEEP = "<deep>"
PIECES = [
    *(str(each).encode() for each in (*NUMBERS, *FLOATS, *TEXTS)),
    *(bytes([each]) for each in b"\n\r\t ,;|=\"'`\\#{}[]()-+.e:@$&!\x01\x7f\x80\xc0\xff"),
    *(b"\xef\xbb\xbf", b"\xed\xa0\x80", b"\\ud800", b"\xff" * 8, bytes(8), b"[" * 3000),
    *(b"\x91" * 3000, b"\xdd\xff\xff\xff\xff", b"\xc6\x7f\xff\xff\xff"),  # MessagePack
]
_WORD = re.compile(rb"\d+|[A-Za-z_]+")


def damaged(data, others, draw):
    data = bytearray(data)
    for _ in range(draw.choice([1, 1, 1, 2, 3, 6])):
        start = draw.randrange(len(data) + 1)
        end = start + draw.choice([0, 1, 1, 2, 8, 40])
        words = list(_WORD.finditer(bytes(data[:4000])))
        if words and draw.random() < 0.4:
            start, end = draw.choice(words).span()
        match draw.randrange(10):
            case 0:
                del data[start : draw.choice([end, None])]
            case 1:
                data[start:end] *= draw.choice([2, 3, 70, 300])
            case 2:
                data[start : start + 1] = draw.randbytes(1)
            case 3 | 4:
                other = draw.choice(others)
                first = draw.randrange(len(other) + 1)
                data[start:end] = other[first : first + draw.choice([1, 4, 20, 200])]
            case 5 if words:
                data[start:end] = draw.choice(words)[0]
            case _:
                data[start:end] = draw.choice(PIECES)
    return bytes(data)


def changed(tree, draw):
    """A copy of nested lists and dicts, with a member or two replaced, renamed or left out."""
    tree = copy.deepcopy(tree)
    for _ in range(draw.choice([1, 1, 2])):
        if not (places := list(_places(tree))):
            break
        parent, key = draw.choice(places)
        alike = {int: NUMBERS, float: FLOATS + NUMBERS, str: TEXTS}.get(type(parent[key]), VALUES)
        match draw.randrange(11):
            case 10 if isinstance(parent, dict):
                parent["extra"] = _DEEP
            case 10:
                parent.append(_DEEP)
            case 0:
                del parent[key]
            case 1 if isinstance(parent, dict):
                parent[draw.choice(TEXTS)] = parent.pop(key)
            case 1:
                parent.append(copy.deepcopy(parent[key]))
            case kind:
                parent[key] = copy.deepcopy(draw.choice(VALUES if kind < 4 else alike))
    return tree


def corrupted(data, draw):
    """For binary formats, whose fields mostly have to stay in place."""
    if not data or draw.random() < 0.25:
        return damaged(data, [data], draw)
    if draw.random() < 0.2:
        return draw.choice([b"", data[:-1], data[1:], data + b"\1", b"\xff" * 3000 + data])
    data = bytearray(data)
    for _ in range(draw.choice([1, 1, 2, 4])):
        at = draw.randrange(len(data))
        near = [data[at] ^ 1 << draw.randrange(8), (data[at] + draw.choice([1, -1])) % 256]
        data[at] = draw.choice([*near, draw.randrange(256), draw.choice(b"\0\x0b\x7f\x80\xff")])
    return bytes(data)


def garbled(tree, draw):
    """A copy of nested lists of bytes, with members corrupted, repeated or left out."""
    tree = copy.deepcopy(tree)
    for _ in range(draw.choice([1, 1, 2, 3])):
        if not (places := list(_places(tree))):
            break
        parent, key = draw.choice(places)
        if isinstance(parent[key], bytes) and draw.random() < 0.9:
            parent[key] = corrupted(parent[key], draw)
        elif draw.random() < 0.3:
            parent[key : key + 1] = [parent[key]] * draw.choice([0, 2])
    return tree


def deepened(encoded):
    """Puts in the nesting that `changed` asked for, which no encoder would write."""
    encoded = encoded.replace(f'"{_DEEP}"'.encode(), b"[" * 5000 + b"]" * 5000)
    return encoded.replace(b"\xa6" + _DEEP.encode(), b"\x91" * 5000 + b"\0")


def _places(tree):
    if isinstance(tree, dict | list):
        for key in tree if isinstance(tree, dict) else range(len(tree)):
            yield tree, key
            yield from _places(tree[key])
