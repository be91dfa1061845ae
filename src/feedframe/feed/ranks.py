"""Which rank this process is, of how many. It imports no framework."""

from __future__ import annotations

import json
import os
import sys

from feedframe.errors import SchemaError, warn
from feedframe.feed.settings import Auto, check_shard

ALONE = (0, 1)

_TORCHRUN = (("RANK", "WORLD_SIZE"), ("LOCAL_RANK", "LOCAL_WORLD_SIZE"))
_LAUNCHERS = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),  # not SLURM_NTASKS, which the one process of a batch script has too
)


def in_group() -> tuple[int, int] | None:
    torch = sys.modules.get("torch.distributed")
    if torch and torch.is_available() and torch.is_initialized():
        return torch.get_rank(), torch.get_world_size()
    jax = sys.modules.get("jax")
    if jax and jax.distributed.is_initialized():
        return jax.process_index(), jax.process_count()
    return None


def _named_by(rank: str, world_size: str) -> tuple[int, int] | None:
    values = [os.environ.get(name, "") for name in (rank, world_size)]
    return check_shard(tuple(map(int, values))) if all(value.isdecimal() for value in values) else None


def _tensorflow_tasks() -> int:
    try:
        return sum(map(len, json.loads(os.environ.get("TF_CONFIG") or "{}").get("cluster", {}).values()))
    except (ValueError, TypeError, AttributeError):
        return 2


def _sign_of_others(pairs: tuple[tuple[str, str], ...]) -> str | None:
    """A variable that is set to what a process on its own would not have."""
    for rank, size in pairs:
        if os.environ.get(size, "") not in ("", "1"):
            return size
        if os.environ.get(rank, "") not in ("", "0", "-1"):
            return rank
    return None


def _found() -> tuple[int, int] | None:
    if shard := in_group() or _named_by("RANK", "WORLD_SIZE"):
        return shard
    if _sign_of_others(_TORCHRUN):
        return None  # a launcher's task has started processes of its own
    return next((shard for names in _LAUNCHERS if (shard := _named_by(*names)) and shard != ALONE), None)


def _check_alone() -> None:
    environment = os.environ
    signs = {
        "RANK": environment.get("RANK") == "0",  # or rank 0 would go on while the others raise
        "PMI_RANK": "PMI_RANK" in environment and "PMI_SIZE" not in environment,
        "PMIX_RANK": "PMIX_RANK" in environment and not any(_named_by(*names) for names in _LAUNCHERS),
        "TF_CONFIG": _tensorflow_tasks() > 1,
        "TPU_WORKER_HOSTNAMES": "," in environment.get("TPU_WORKER_HOSTNAMES", ""),
    }
    if sign := _sign_of_others(_TORCHRUN + _LAUNCHERS) or next((name for name, seen in signs.items() if seen), None):
        raise SchemaError(
            f'shard="auto" found no ranks, though {sign} tells of several processes: neither torch.distributed nor '
            "jax.distributed is initialized, and RANK and WORLD_SIZE are not both set. Start them before the first "
            "batch, or pass shard=(rank, world_size)."
        )


class Ranks:
    """A loader's shard. "auto" is found anew at each use, since a loader may be older than its process or its group."""

    def __init__(self, shard: tuple[int, int] | Auto | None) -> None:
        self._given = shard
        self._last_found: tuple[int, int] | None = None
        self._measured_among: int | None = None

    def now(self) -> tuple[int, int]:
        if not isinstance(self._given, str):
            return self._given or ALONE
        self._last_found = _found() or self._last_found
        if not self._last_found:
            _check_alone()
        shard = self._last_found or ALONE
        if self._measured_among not in (None, shard[1]):
            before, self._measured_among = self._measured_among, None
            warn(
                f'len() of this loader was taken when shard="auto" found {before} rank(s), and now it finds '
                f"{shard[1]}, so that length is wrong. Start the process group before taking it."
            )
        return shard

    def for_length(self) -> int:
        """The number of ranks, which must then stay."""
        self._measured_among = self.now()[1]
        return self._measured_among
