"""Finding the secrets that are written into Python source."""

import ast
import itertools
import re
import warnings
from collections.abc import Iterator

from runner.masking import names, texts
from runner.masking.texts import Found

LOOK_UPS = ("get", "getenv", "setdefault", "putenv", "config", "env", "DEFINE_string")  # of a name, with a default
WRAPPERS = ("str", "Field", "field", "SecretStr", "encode", "strip")  # they give the text that they get


def secrets_in(source: str) -> Iterator[Found]:
    for comment in re.finditer(r"#.*", source):
        yield from texts.in_prose(source, *comment.span())
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(
                re.sub(r"[^\0-\x7f]", "_", source.replace("\ufeff", "\f"))
            )  # so that bytes count as characters
    except (SyntaxError, ValueError):  # as for a newer Python
        yield from texts.by_name(source, texts.QUOTED_PAIR)
        return
    line_starts = [0, *(ending.end() for ending in re.finditer(r"\r\n|\r|\n", source))]

    def span_of(node: ast.expr) -> tuple[int, int]:
        end = line_starts[(node.end_lineno or 0) - 1] + (node.end_col_offset or 0)
        return line_starts[node.lineno - 1] + node.col_offset, end

    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            for piece in texts.QUOTED_TEXT.finditer(source, *span_of(node)):
                yield from texts.in_prose(source, *piece.span("value"))
        for name, value in _named_values(node):
            for literal, text in _literals(value):
                if names.is_secret_in_code(name, text):
                    for piece in texts.QUOTED_TEXT.finditer(source, *span_of(literal)):  # it may be wrapped
                        yield Found(*piece.span("value"), name)


def _named_values(node: ast.AST) -> Iterator[tuple[str, ast.expr | None]]:
    """The expressions that the node gives a name to: by assigning, as a keyword, a default, or an item of a dict."""
    if isinstance(node, ast.Assign | ast.AnnAssign):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        for target in targets:
            if isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple):
                yield from zip(map(_name_of, target.elts), node.value.elts, strict=False)
            else:
                yield _name_of(target), node.value
    elif isinstance(node, ast.Dict):
        yield from zip(map(_name_of, node.keys), node.values, strict=True)
    elif isinstance(node, ast.arguments):
        yield from zip((one.arg for one in reversed(node.args)), reversed(node.defaults), strict=False)
        yield from zip((one.arg for one in node.kwonlyargs), node.kw_defaults, strict=True)
    elif isinstance(node, ast.List | ast.Tuple):  # a command line
        yield from ((_name_of(a), b) for a, b in itertools.pairwise(node.elts) if _name_of(a).startswith("--"))
    elif isinstance(node, ast.Call):
        subject = max((_name_of(one) for one in node.args[:2] if isinstance(one, ast.Constant)), key=len, default="")
        for keyword in node.keywords:
            if keyword.arg == "key" and _name_of(node.func) == "login":
                yield "api_key", keyword.value
            else:
                yield subject if keyword.arg == "default" else keyword.arg or "", keyword.value
        if _name_of(node.func) in LOOK_UPS and len(node.args) >= 2:
            yield _name_of(node.args[0]), node.args[1]
        elif _name_of(node.func) == "login" and node.args:
            yield "token", node.args[-1]


def _name_of(node: ast.expr | None) -> str:
    if isinstance(node, ast.Subscript):
        return _name_of(node.slice)
    if isinstance(node, ast.Constant):
        return node.value if isinstance(node.value, str) else ""
    if isinstance(node, ast.Name):
        return node.id
    return node.attr if isinstance(node, ast.Attribute) else ""


def _literals(value: ast.expr | None) -> Iterator[tuple[ast.expr, str]]:
    """The texts that the expression may come to, or that it holds."""
    parts: list[ast.expr] = []
    if isinstance(value, ast.Constant) and isinstance(value.value, str | bytes):
        yield value, value.value if isinstance(value.value, str) else value.value.decode(errors="replace")
    elif isinstance(value, ast.List | ast.Tuple | ast.Set):
        parts = value.elts
    elif isinstance(value, ast.Dict | ast.BoolOp):
        parts = value.values
    elif isinstance(value, ast.IfExp):
        parts = [value.body, value.orelse]
    elif isinstance(value, ast.Call) and _name_of(value.func) in LOOK_UPS:
        parts = value.args[1:2]
    elif isinstance(value, ast.Call) and _name_of(value.func) in WRAPPERS:
        receiver = [value.func.value] if isinstance(value.func, ast.Attribute) else []
        parts = [*receiver, *value.args, *(one.value for one in value.keywords if one.arg == "default")]
    elif isinstance(value, ast.JoinedStr) and len(value.values) == 1:  # an f-string without a field
        yield from ((value, text) for _, text in _literals(value.values[0]))
    for part in parts:
        yield from _literals(part)
