"""The released fingerprints, without which saved states are refused. `add_pins.py` adds new cases."""

import ast
import inspect
import re

import pytest
from pins import plans
from pins.store import pinned

import feedframe as ff

pytestmark = pytest.mark.filterwarnings("ignore::feedframe.FeedframeWarning")


@pytest.mark.parametrize("code", sorted({*plans.EXPRESSIONS, *pinned("expressions")}))
def test_an_expressions_fingerprint(code):
    assert plans.of_expression(code) == pinned("expressions")[code]


@pytest.mark.parametrize("code", sorted({*plans.FRAMES, *pinned("frames")}))
def test_a_frames_fingerprint(code):
    assert plans.of_frame(code) == pinned("frames")[code]


def expression_functions():
    """As they are spelled in a call: `ff.where`, `.round`, `.__add__`, `.str.lower`."""

    def members(owner, prefix):
        for name, member in inspect.getmembers(type(owner)):
            if name.startswith("__"):
                if hasattr(int, name) and name not in ("__init__", "__repr__", "__bool__", "__reduce__"):
                    yield from [prefix + name] * inspect.isfunction(member)
            elif isinstance(member, property) and not name.startswith("_"):
                yield from members(getattr(owner, name), f"{prefix}{name}.")
            elif not name.startswith("_"):
                yield prefix + name

    yield from members(ff.col("x"), ".")
    for name in ff.__all__:
        if inspect.isfunction(found := getattr(ff, name)):
            yield from [f"ff.{name}"] * bool(re.search(r"\bExpr\b", str(found.__annotations__.get("return"))))


def outermost_function(code):
    """`x.str.lower()` gives `.str.lower`. Only the last call counts, so each function has a case of its own."""
    call = ast.parse(code, mode="eval").body
    if not isinstance(call, ast.Call):
        return None
    node, path = call.func, ""
    while isinstance(node, ast.Attribute):
        node, path = node.value, f".{node.attr}{path}"
    return f"ff{path}" if ast.unparse(node) == "ff" else path


def test_every_expression_function_has_a_pinned_fingerprint():
    assert set(expression_functions()) == set(map(outermost_function, pinned("expressions"))) - {None}
