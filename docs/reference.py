"""Writes the API reference, from the docstrings, as one page: python reference.py OUT.html."""

import inspect
import re
import sys
import textwrap
from html import escape
from pathlib import Path

from markdown_it import MarkdownIt

import feedframe as ff
import feedframe.dna
import feedframe.spark

MODULES = {"ff": ff, "fit": ff.fit, "pivots": ff.pivots, "dna": ff.dna, "spark": ff.spark}
FAMILIES = {f".{name}": type(getattr(ff.col("x"), name)) for name in ("str", "dt")}
MADE_BY_US = ff.Expr, ff.Frame, ff.Loader, ff.Mixture, ff.Source, ff.Transform, ff.pivots.Pivots, *FAMILIES.values()
ARGUMENTS = re.compile(r"^([a-z_]+(?:, [a-z_]+)*): ", re.M)
STYLE = """
body { font: 16px/1.5 system-ui; margin: 0 0 0 19rem; color: #1c2430 }
nav { position: fixed; inset: 0 auto 0 0; width: 16rem; padding: 1rem; overflow-y: auto; background: #f3f5f8 }
nav a { color: #2956a3; text-decoration: none; font-size: 14px; margin-right: 0.5em; display: inline-block }
nav b { display: block; margin-top: 1em } nav b a { font-size: 16px; color: inherit }
main { max-width: 66rem; padding: 1rem 2rem } h2 { margin-top: 3rem; border-bottom: 2px solid #4c78c8 }
h3 { font: 15px/1.5 monospace; margin: 2.2rem 0 0; padding: 0.3rem 0.6rem 0.3rem 2.6rem; text-indent: -2rem;
     background: #e8eef9 }
pre { background: #f6f7f9; padding: 0.6rem; overflow-x: auto } code, pre { font-size: 14px }
@media (max-width: 50rem) { body { margin: 0 } nav { position: static; width: auto } }
"""


def sections():
    """Modules and classes, each with its members. Python documents what a class has from its own."""
    for title, module in MODULES.items():
        exported = {name: getattr(module, name) for name in module.__all__}
        yield title, module, {name: value for name, value in exported.items() if inspect.isfunction(value)}
        classes = {name: value for name, value in exported.items() if inspect.isclass(value)}
        for name, owner in (classes | FAMILIES if module is ff else classes).items():
            ours = [vars(base) for base in owner.__mro__ if base.__module__.startswith("feedframe")]
            members = {key: getattr(owner, key) for each in ours for key in each if not key.startswith("_")}
            shown = {key: value for key, value in members.items() if callable(value) or isinstance(value, property)}
            yield name, owner, dict(sorted(shown.items()))


def signature(value):
    if not callable(value) or value in MADE_BY_US or (inspect.isclass(value) and issubclass(value, Exception)):
        return ""
    parameters = [p.replace(annotation=p.empty) for p in inspect.signature(value).parameters.values()]
    return escape(str(inspect.Signature([p for p in parameters if p.name != "self"])))


def described(value):
    def block(text):
        if text.startswith(">>>"):
            return f"<pre>{escape(text)}</pre>"
        if ARGUMENTS.match(text):
            text = ARGUMENTS.sub(r"- **\1**: ", text)
        return MarkdownIt("commonmark", {"html": False}).render(text)

    return "\n".join(block(textwrap.dedent(text)) for text in (inspect.getdoc(value) or "").split("\n\n"))


def page():
    links, body = [], []
    for title, owner, members in sections():
        links.append(f'<b><a href="#{title}">{title}</a></b>')
        body.append(f'<h2 id="{title}">{title}</h2>')
        body += [f"<h3><b>{title}</b>{signature(owner)}</h3>"] if signature(owner) else []
        body.append(described(owner))
        for name, value in members.items():
            links.append(f'<a href="#{title}.{name}">{name}</a>')
            body += [f'<h3 id="{title}.{name}">{title}.<b>{name}</b>{signature(value)}</h3>', described(value)]
    head = f'<!doctype html><meta charset="utf-8"><title>feedframe {ff.__version__}</title><style>{STYLE}</style>'
    given = "<p>The examples follow <code>import numpy as np, feedframe as ff</code>, and read made-up files.</p>"
    return "\n".join(
        [head, "<nav>", *links, f"</nav><main><h1>feedframe {ff.__version__}</h1>", given, *body, "</main>"]
    )


if __name__ == "__main__":
    (out := Path(sys.argv[1])).parent.mkdir(parents=True, exist_ok=True)
    out.write_text(page(), "utf-8")
    print(out.resolve().as_uri())
