"""The public names, and which changes to them would break a program."""

import ast
import inspect
from inspect import Parameter

import feedframe as ff
import feedframe.dna
import feedframe.spark

_MADE_BY_US = ("Expr", "Frame", "Loader", "Mixture", "Pivots", "Source", "Transform", "str", "dt")
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD, Parameter.VAR_POSITIONAL)


def _signature(value):
    if not (inspect.isfunction(value) or inspect.ismethod(value)):
        return None
    return inspect.Signature([p.replace(annotation=p.empty) for p in inspect.signature(value).parameters.values()])


def public_names():
    """Each with its signature, or with None if it is no function."""
    exported = {
        f"{m.__name__}.{name}": getattr(m, name)
        for m in (ff, ff.fit, ff.pivots, ff.dna, ff.spark)
        for name in m.__all__
    }
    names = {}
    exported |= {f"feedframe.Expr.{family}": type(getattr(ff.col("x"), family)) for family in ("str", "dt")}
    for name, value in exported.items():
        names[name] = _signature(value)
        for member in dir(value) if inspect.isclass(value) and not issubclass(value, Exception) else ():
            if not member.startswith("_") or (member == "__init__" and name.split(".")[-1] not in _MADE_BY_US):
                names[f"{name}.{member}"] = _signature(getattr(value, member))
    return names


def operators():
    """The special methods that programs call, which those that make an object are not."""
    return {
        f"feedframe.{owner}.{name}": _signature(member)
        for owner in ("Expr", "Frame", "Loader", "RaggedArray")
        for name, member in inspect.getmembers(getattr(ff, owner), inspect.isfunction)
        if name.startswith("__") and name not in ("__init__", "__reduce__")
    }


def parse(lines):
    """From lines such as `feedframe.col(name)`, to what `public_names` gives."""

    def signature(text):
        arguments = ast.parse(f"def f({text}: ...").body[0].args
        return inspect.signature(eval(f"lambda {ast.unparse(arguments)}: None", {}))

    parts = (line.partition("(") for line in lines)
    return {name: signature(rest) if rest else None for name, _, rest in parts}


def _only_adds(old, new):
    def spelled(parameters):  # by repr, since 0, 0.0 and False are equal
        return [(p.name, p.kind, repr(p.default)) for p in parameters]

    if old is None or new is None:
        return old is new
    before, after = list(old.parameters.values()), list(new.parameters.values())
    positional = [p for p in before if p.kind in _POSITIONAL]
    return (
        spelled(p for p in after if p.name in old.parameters) == spelled(before)
        and spelled(after[: len(positional)]) == spelled(positional)
        and all(p.default is not p.empty for p in after if p.name not in old.parameters)
    )


def breaks(released, current):
    """A line for each released name that has gone, or has changed by more than optional parameters."""
    problems = []
    for name, old in released.items():
        if name not in current:
            problems.append(f"{name} has gone")
        elif not _only_adds(old, current[name]):
            problems.append(f"{name}{old or ''} is now {name}{current[name] or ''}")
    return problems
