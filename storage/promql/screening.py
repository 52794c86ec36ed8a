"""Making a query's text safe for promql-parser.

The library needs memory quadratic in the nesting, panics on some times, misreads raw strings
and byte escapes, and prints strings unescaped. So it sees a text of bounded size in which
every string is replaced by a numbered stand-in.
"""

import codecs
import re
from typing import NamedTuple

import msgspec
import promql_parser as library

from rackloop.core.errors import BadInput

_RANGE, _SCALAR = library.ValueType.Matrix, library.ValueType.Scalar
_VECTOR = library.ValueType.Vector
library.register_extra_functions(
    [
        library.Function("integral_over_time", [_RANGE, _SCALAR], _VECTOR, 1),
        library.Function("add_by_node", [_VECTOR, _VECTOR], _VECTOR, 0),
        library.Function("or_by_node", [_VECTOR, _VECTOR], _VECTOR, 0),
    ]
)

MAX_CHARACTERS = 1 << 20
MAX_TOKENS = 5000
MAX_OPERATORS = 500
_MAX_SECONDS = 1e11

_TOKEN = re.compile(
    r"""(?P<comment>\#[^\n]*)
    |(?P<string>"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'|`[^`]*+`)
    |(?P<unclosed>["'`])
    |(?P<no_offset>\boffset\s+-?(?:0+(?:ms|[smhdwy])?)(?![\w.]))
    |(?P<number>\.?\d(?:[eE][-+]|[\w.])*|(?:inf|nan)\b)
    |(?P<operator>[-+*/%^<>(\[]|[=!]=|(?:and|or|unless|atan2)\b)
    |[^\W\d][\w:]*|\S""",
    re.VERBOSE | re.IGNORECASE,
)
_ESCAPE = re.compile(
    rb"""\\(?:u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8})|(x[0-9a-fA-F]{2}|[0-3][0-7]{2}|[abfnrtv\\'"])|.)"""
)
_MARK = "\ue000"
_STAND_IN = re.compile(rf'"?{_MARK}(\d+)\|?"?')


class Screened(NamedTuple):
    text: str
    strings: list[str]

    def original(self, word: str) -> str:
        """What a string or name that the library returns stands for."""
        return self.strings[int(word[1:].rstrip("|"))] if word.startswith(_MARK) else word

    def restored(self, text: str) -> str:
        """Text that the library wrote, with the real strings quoted in it."""
        return _STAND_IN.sub(
            lambda found: msgspec.json.encode(self.strings[int(found[1])]).decode(), text
        )


def screen(expression: str) -> Screened:
    if len(expression) > MAX_CHARACTERS:
        raise BadInput(f"the query is longer than {MAX_CHARACTERS:,} characters")
    strings: list[str] = []
    tokens: list[str] = []
    operators = 0

    def rewrite(found: re.Match[str]) -> str:
        nonlocal operators
        token = found[0]
        match found.lastgroup:
            case "comment" | "no_offset":  # the library refuses `offset 0s`
                token = " "
            case "unclosed":
                raise BadInput(f"the quote at character {found.start() + 1} is never closed")
            case "string":
                strings.append(_unquote(token))
                # The library refuses a selector that could match a series without labels. So that
                # it does not err, "" stays, and a negated pattern's stand-in matches "" too.
                or_empty = "|" if tokens[-2:] == ["!", "~"] else ""
                token = f'"{_MARK}{len(strings) - 1}{or_empty}"' if strings[-1] else '""'
            case "number":
                token = re.sub(r"(?<=\w)_(?=\w)", "", token) if token[0].isdigit() else token
                _check_time(token, tokens[-3:])
            case "operator":
                operators += 1
            case _ if not token.isascii():
                raise BadInput(f'put the name {token!r} in quotes, as in {{"{token}"}}')
        if not token.isspace():
            tokens.append(token)
        if len(tokens) > MAX_TOKENS or operators > MAX_OPERATORS:
            raise BadInput(
                f"the query is too large: the limits are {MAX_OPERATORS} operators and "
                f"brackets, and {MAX_TOKENS:,} words and symbols"
            )
        return token

    return Screened(_TOKEN.sub(rewrite, expression), strings)


def _check_time(number: str, before: list[str]) -> None:
    """Refuse the numbers that the library would panic on as a time or a duration."""
    sign = before.pop() if before and before[-1] in "+-" else ""
    if not before or before[-1].lower() not in ("@", "offset", "[", ":"):
        return
    if (before[-1], sign) == ("@", "-"):
        raise BadInput("@ takes no time before 1970; use @ 0 with an offset")
    try:
        seconds = float.fromhex(number) if number[:2].lower() == "0x" else float(number)
    except OverflowError:
        seconds = float("inf")
    except ValueError:
        return  # it has a unit, and the library checks it
    if not seconds < _MAX_SECONDS:
        raise BadInput(f"{number} seconds is out of range for a time or a duration")


def _unquote(token: str) -> str:
    """The text of a string literal, whose escapes are Go's."""

    def unescape(found: re.Match[bytes]) -> bytes:
        if code_point := found[1] or found[2]:
            return chr(int(code_point, 16)).encode()
        if not found[3]:
            raise BadInput(
                f"unknown escape {found[0].decode(errors='replace')} in {token[:100]}; "
                "double the backslash, or quote with `backticks`"
            )
        return codecs.escape_decode(found[0])[0]

    try:
        body = token[1:-1].encode()
        return (body if token[0] == "`" else _ESCAPE.sub(unescape, body)).decode()
    except BadInput:
        raise
    except (ValueError, OverflowError):
        raise BadInput(f"the string {token[:100]!a} is not valid UTF-8") from None
