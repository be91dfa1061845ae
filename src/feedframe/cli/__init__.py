"""The `feedframe` command. `arguments` defines it, and the commands' work is in `looking`, `report` or `converting`."""

from __future__ import annotations

import os
import re
import sys
import warnings
from typing import Any

from feedframe.cli.arguments import parser
from feedframe.errors import FeedframeError, SchemaError, printable, reason_of

_FLAGS = {
    "overwrite=True": "--overwrite",
    'write_mode="overwrite"': "--overwrite",
    "shards=": "--shards",
    "key=:": "--key:",
    "buffer=": "--buffer",
    'use .cast("float32")': "pass --float32",
    'use .cast("int64")': "use --to parquet, or leave them out with --columns",
}


def _say(kind: str, message: object) -> None:
    """The library's messages name Python's arguments."""
    text = str(message)
    for argument, flag in _FLAGS.items():
        text = text.replace(argument, flag)
    if re.search(r"(?i)\b(pass|with|in) \w+=", text):
        text += " On the command line, give such an argument as -o NAME=VALUE."
    print(f"feedframe: {kind}: {printable(text)}", file=sys.stderr)


def _show_warning(message: Any, *_: Any) -> None:
    _say("warning", message)


def main() -> int:
    """Exits with 1 for bad data or a failed write, and 2 for a mistake in the command."""
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    warnings.showwarning = _show_warning  # type: ignore[assignment]
    arguments = parser().parse_args()
    try:
        arguments.run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        return 130
    except FeedframeError as error:
        _say("error", error)
        return 2 if isinstance(error, SchemaError) else 1
    except (OSError, MemoryError) as error:
        _say("error", f"{reason_of(error)}.")
        return 1
    return 0
