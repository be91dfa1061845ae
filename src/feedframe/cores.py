"""How many cores this process can keep busy."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath

_PROC = Path("/proc/self")
_QUOTA_FILES = {"cgroup2": ["cpu.max"], "cgroup": ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}  # by file system


def default_threads() -> int:
    """This process's share of the cores that it may run on and has the quota for, up to 16."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    cores = min(cores, _quota(_PROC) or cores)
    neighbours = os.environ.get("LOCAL_WORLD_SIZE", "")
    return max(1, min(16, cores // max(1, int(neighbours) if neighbours.isdecimal() else 1)))


@cache
def _quota(proc: Path) -> int | None:
    """In cores, rounded up. A group is throttled by the quota of any group above it, so the least holds."""
    quotas = []
    for kind, folder in _groups(proc):
        # Microseconds of CPU time, and of the period. The first is "max" or -1 where there is no limit.
        text = " ".join(_text(folder / name).strip() for name in _QUOTA_FILES[kind])
        if match := re.fullmatch(r"([1-9]\d*) ([1-9]\d*)", text):
            quotas.append(math.ceil(int(match[1]) / int(match[2])))
    return min(quotas, default=None)


def _groups(proc: Path) -> Iterator[tuple[str, Path]]:
    """The folders of the process's control groups for the CPU, and of those above them as far as they are mounted."""
    paths = {
        "cgroup" if controllers else "cgroup2": PurePosixPath(path)
        for controllers, path in re.findall(r"^\d+:([^:\n]*):(.*)$", _text(proc / "cgroup"), re.M)
        if not controllers or "cpu" in controllers.split(",")
    }
    mounts = re.findall(r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S* (\S+)$", _text(proc / "mountinfo"), re.M)
    for root, place, kind, options in mounts:
        if kind not in paths or (kind == "cgroup" and "cpu" not in options.split(",")):
            continue
        # A container often has only its own group mounted. One outside its namespace has ".." in its path.
        if paths[kind].is_relative_to(root := _unescaped(root)):
            inner = paths[kind].relative_to(root)
            if ".." not in inner.parts:
                yield from ((kind, Path(_unescaped(place), group)) for group in (inner, *inner.parents))


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path)


def _text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
