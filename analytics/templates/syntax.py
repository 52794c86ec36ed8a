"""From the text of a template to its tree."""

import ast
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

_MOST_DEPTH = 40

# The repeated groups are atomic, since Python before 3.11.5 misreads a possessive `(?:...)*+`.
_STRING = r'"(?>[^"\\\n]|\\.)*+"|`[^`]*+`'
_ACTION = re.compile(
    rf'\{{\{{(-\s)?(/\*.*?\*/|(?>{_STRING}|(?!\s-\}}\}}|\}}\}})[^"`])*+)(\s-)?\}}\}}', re.DOTALL
)
_TOKEN = re.compile(
    rf"{_STRING}|[-+]?\.?\d(?:[eE][-+]|[\w.])*|:=|(?:\$\w*|\))(?:\.\w+)*|(?:\.\w+)+|\w+|\S"
)
_SPACE = " \t\r\n"
_CONSTANTS = {"true": True, "false": False, "nil": None}


class TemplateError(Exception):
    """It cannot be parsed, or a part of it cannot be rendered."""


@dataclass(frozen=True)
class Constant:
    value: object


@dataclass(frozen=True)
class Path:
    start: "str | Term"  # a variable's name, or "."
    fields: tuple[str, ...]


@dataclass(frozen=True)
class Call:
    function: str
    arguments: tuple["Term", ...]


Term = Constant | Path | Call


@dataclass(frozen=True)
class Action:
    source: str
    term: Term
    variables: tuple[str, ...]  # which take its value; it then prints nothing
    declares: bool


@dataclass(frozen=True)
class Block:
    source: str
    keyword: str  # if, with or range
    head: Action
    body: list["Piece"]
    otherwise: list["Piece"]


Piece = str | Action | Block


@dataclass(frozen=True)
class _Raw:
    start: int
    end: int
    tokens: deque[str]


def parse(text: str) -> list[Piece]:
    pieces, closing = _pieces(text, _scan(text), _MOST_DEPTH)
    if closing:
        raise TemplateError("an `end` or `else` closes nothing")
    return pieces


def _scan(text: str) -> Iterator[str | _Raw]:
    place, trims = 0, False
    while (start := text.find("{{", place)) >= 0:
        if not (found := _ACTION.match(text, start)):
            raise TemplateError("an action is never closed")
        before = text[place:start].lstrip(_SPACE if trims else "")
        yield before.rstrip(_SPACE if found[1] else "")
        if not found[2].startswith("/*"):
            yield _Raw(start, found.end(), deque(_TOKEN.findall(found[2])))
        place, trims = found.end(), bool(found[3])
    yield text[place:].lstrip(_SPACE if trims else "")


def _pieces(text: str, items: Iterator[str | _Raw], depth: int) -> tuple[list[Piece], _Raw | None]:
    """Up to the next `end` or `else` of this level, which is returned too."""
    pieces: list[Piece] = []
    for item in items:
        if isinstance(item, str):
            pieces.append(item)
        elif _peek(item.tokens) in ("end", "else"):
            return pieces, item
        elif _peek(item.tokens) in ("if", "with", "range"):
            pieces.append(_block(text, item, items, depth - 1)[0])
        else:
            pieces.append(_action(text, item))
    return pieces, None


def _block(text: str, raw: _Raw, items: Iterator[str | _Raw], depth: int) -> tuple[Block, _Raw]:
    if not depth:
        raise TemplateError("nested too deeply")
    keyword, head = raw.tokens.popleft(), _action(text, raw)
    body, closing = _pieces(text, items, depth)
    otherwise: list[Piece] = []
    if closing and closing.tokens[0] == "else":
        closing.tokens.popleft()
        if _peek(closing.tokens) in ("if", "with"):  # which shares this block's `end`
            inner, closing = _block(text, closing, items, depth - 1)
            otherwise = [inner]
        else:
            otherwise, closing = _pieces(text, items, depth)
    if not closing or list(closing.tokens) != ["end"]:
        raise TemplateError(f"`{keyword}` has no `end`")
    return Block(text[raw.start : closing.end], keyword, head, body, otherwise), closing


def _action(text: str, raw: _Raw) -> Action:
    tokens, variables, sign = raw.tokens, [], ""
    if ":=" in tokens or "=" in tokens:
        while (sign := tokens.popleft()) not in (":=", "="):
            variables += [sign] if sign != "," else []
    term = _pipeline(tokens, _MOST_DEPTH)
    if tokens or not all(re.fullmatch(r"\$\w*", name) for name in variables):
        raise TemplateError("not an action")
    return Action(text[raw.start : raw.end], term, tuple(variables), sign == ":=")


def _pipeline(tokens: deque[str], depth: int) -> Term:
    """`a | f b` is `f b a`."""
    piped: list[Term] = []
    while depth := depth - 1:
        words = []
        while _peek(tokens)[:1] not in ("", "|", ")"):
            words.append(_operand(tokens, depth))
        match [*words, *piped]:
            case [Call(function, ()), *arguments] if words:
                term: Term = Call(function, tuple(arguments))
            case [only] if words:
                term = only
            case _:
                raise TemplateError("only a function takes arguments")
        if _peek(tokens) != "|":
            return term
        tokens.popleft()
        piped = [term]
    raise TemplateError("nested too deeply")


def _operand(tokens: deque[str], depth: int) -> Term:
    token = tokens.popleft()
    start, *fields = token.rstrip(".").split(".")
    if token == "(":
        inner = _pipeline(tokens, depth)
        if not tokens:
            raise TemplateError("a bracket is never closed")
        return Path(inner, tuple(tokens.popleft().split(".")[1:]))
    if token[0] == "`":
        return Constant(token[1:-1])
    if re.match(r'"|[-+]?\.?\d', token):
        return Constant(_literal(token))
    if token[0] in "$.":
        return Path(start or ".", tuple(fields))
    return Constant(_CONSTANTS[token]) if token in _CONSTANTS else Call(token, ())


def _literal(token: str) -> object:
    """Go's numbers and escapes are Python's, but that an unknown escape is an error."""
    if re.search(r'\\[^abfnrtv"xuU0-3]', token.replace("\\\\", "")):
        raise TemplateError(f"an unknown escape in {token}")
    if token[0] != '"' and not re.fullmatch(r"[-+\d.eE_]+|0[xXoObB][\da-fA-F]+", token):
        raise TemplateError(f"{token} is not a number")
    try:
        return ast.literal_eval(token)
    except (SyntaxError, ValueError):
        raise TemplateError(f"{token} is not a constant") from None


def _peek(tokens: deque[str]) -> str:
    return tokens[0] if tokens else ""
