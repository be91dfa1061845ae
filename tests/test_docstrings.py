"""Every public name has a docstring that names its arguments and shows an example. pytest runs the examples."""

import doctest
import inspect
import pkgutil
import re

import pytest
from pins.names import public_names
from public_data import ROOT
from scripts import run_python

import feedframe as ff


def resolve(name):
    if within := re.fullmatch(r"feedframe\.Expr\.(str|dt)\.(\w+)", name):
        return getattr(type(getattr(ff.col("x"), within[1])), within[2])
    return pkgutil.resolve_name(name)


def gaps(docstring, arguments):
    """An argument is named in backticks, or in the list that starts a line: `shuffle, seed: ...`."""
    pieces = doctest.DocTestParser().parse(inspect.cleandoc(docstring or ""))
    prose = "".join(piece for piece in pieces if isinstance(piece, str))
    examples = [piece for piece in pieces if isinstance(piece, doctest.Example)]
    named = set(re.findall(r"\w+", " ".join(re.findall(r"`[^`]*`|^\w+(?:, \w+)*:", prose, re.M))))
    found = [f"argument {name}" for name in arguments if name not in named]
    if not prose.strip():
        found.append("text")
    if not any(example.want for example in examples):
        found.append("example")
    if any(example.options.get(doctest.SKIP) for example in examples):
        found.append("skipped example")
    return found


# The methods that Fitted has from Mapping are Python's to document.
NAMES = {
    name: signature
    for name, signature in public_names().items()
    if getattr(resolve(name), "__module__", None) != "collections.abc"
}


@pytest.mark.parametrize("name", NAMES)
def test_a_public_name_is_documented(name):
    value, (owner, _, member) = resolve(name), name.rpartition(".")
    arguments = [argument for argument in NAMES[name].parameters if argument != "self"] if NAMES[name] else []
    if member == "__init__":
        value = resolve(owner)
    elif not (callable(value) or inspect.ismodule(value) or isinstance(value, property)):  # a field
        value, arguments = resolve(owner), [member]
    assert gaps(value.__doc__, arguments) == []


def test_the_reference_has_every_public_function_and_keeps_text_as_text(tmp_path):
    run_python(ROOT / "docs/reference.py", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    anchors = re.findall(r' id="([^"]*)"', page)
    functions = [name.removesuffix(".__init__") for name, signature in NAMES.items() if signature is not None]
    assert len(functions) > 150 and len(anchors) == len(set(anchors))
    assert [n for n in functions if not any(n.endswith(a.removeprefix("ff")) for a in anchors)] == []
    assert set(re.findall(r'href="#([^"]*)"', page)) == set(anchors)
    assert "<strong>shuffle, seed</strong>" in page and ">>>" not in page


@pytest.mark.parametrize(
    ("docstring", "expected"),
    [
        ("The first `n`.\n\n>>> 1\n1", []),
        ("Rows.\n\nm, n: how many.\n\n>>> 1\n1", []),
        (None, ["argument n", "text", "example"]),
        ("The first n, or `none`.\n\n>>> '`n`'\n'`n`'", ["argument n"]),
        ("The first `n`.\n\n>>> x = 1", ["example"]),
        ("The first `n`.\n\n>>> 1  # doctest: +SKIP\n2", ["skipped example"]),
    ],
)
def test_a_gap_is_found(docstring, expected):
    assert gaps(docstring, ["n"]) == expected
