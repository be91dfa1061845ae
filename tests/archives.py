"""Tar archives whose bytes depend on their members alone."""

import io
import tarfile
from pathlib import Path


def archive(members, kind=tarfile.PAX_FORMAT, **options):
    """Each member is a name and its bytes, or a TarInfo."""
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w", format=kind, **options) as tar:
        for member in members:
            info, data = (
                (member, b"") if isinstance(member, tarfile.TarInfo) else (tarfile.TarInfo(member[0]), member[1])
            )
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return out.getvalue()


def write_samples(path, samples, compress=bytes):
    members = (
        (f"{sample['__key__']}.{name}", value if isinstance(value, bytes) else str(value).encode())
        for sample in samples
        for name, value in sample.items()
        if name != "__key__"
    )
    Path(path).write_bytes(compress(archive(members)))
