"""The folder of each input, made when it is first asked for."""

import tarfile
import tempfile
from functools import cache
from pathlib import Path

from pins.store import RELEASED
from pins.written import WRITTEN


def archives():
    return sorted(RELEASED.glob("samples-*.tar.xz"))


@cache
def _unpacked():
    scratch = tempfile.TemporaryDirectory()  # removed at exit
    for path in archives():
        with tarfile.open(path) as archive:
            for member in archive:
                target = Path(scratch.name, member.name)
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(archive.extractfile(member).read())
    return scratch


@cache
def folder(name):
    path = Path(_unpacked().name, name)
    if name in WRITTEN:
        path.mkdir()
        WRITTEN[name](path)
    return path
