"""The pinned values on disk: for each topic, a JSON object with a key on each line."""

import json
from functools import cache
from pathlib import Path

RELEASED = Path(__file__).parent.parent / "released"


@cache
def pinned(topic):
    path = RELEASED / f"{topic}-1.json"
    return json.loads(path.read_text()) if path.exists() else {}


def add(topic, key, value):
    values = pinned(topic)
    assert key not in values, "a pin is never rewritten"
    values[key] = value
    lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(values[key])}" for key in sorted(values))
    (RELEASED / f"{topic}-1.json").write_bytes(f"{{\n{lines}\n}}\n".encode())
