"""A release may add names and optional parameters, and change nothing else."""

import pytest
from pins.names import breaks, operators, parse, public_names
from pins.store import RELEASED, pinned


@pytest.mark.parametrize("path", sorted(RELEASED.glob("names*.txt")), ids=lambda path: path.name)
def test_the_public_names(path):
    assert breaks(parse(path.read_text().splitlines()), public_names()) == []


def test_the_operators():
    released = parse(name + signature for name, signature in pinned("operators").items())
    assert {name.split(".")[1] for name in released} == {"Expr", "Frame", "Loader", "RaggedArray"}
    assert breaks(released, operators()) == []


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("f(a, /, b='(', *c, d=(), **e)", "f(a, /, b='(', *c, d=(), **e)"),
        ("f", "f ; g(a)"),
        ("f(a)", "f(a, b=1)"),
        ("f(a, *, c=1)", "f(a, b=1, *, c=1)"),
        ("f(a, *, c=1)", "f(a, *, b=1, c=1, d=1)"),
        ("f(*a)", "f(*a, b=1)"),
    ],
)
def test_an_addition_is_allowed(old, new):
    assert breaks(parse([old]), parse(new.split(" ; "))) == []


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("f", "g"),
        ("f", "f(self)"),
        ("f()", "f"),
        ("f(a)", "f(b)"),
        ("f(a, b=1)", "f(a)"),
        ("f(a, b)", "f(b, a)"),
        ("f(a)", "f(a, b)"),
        ("f(a)", "f(a, *, b)"),
        ("f(a)", "f(a, /)"),
        ("f(a=1)", "f(*, a=1)"),
        ("f(*, a=1)", "f(a=1)"),
        ("f(a=1)", "f(a=2)"),
        ("f(a=0)", "f(a=False)"),
        ("f(a=1)", "f(a)"),
        ("f(a=1)", "f(b=1, a=1)"),
        ("f(*a)", "f(b=1, *a)"),
        ("f(**a)", "f()"),
    ],
)
def test_any_other_change_is_refused(old, new):
    (problem,) = breaks(parse([old]), parse([new]))
    assert problem.startswith(old)
