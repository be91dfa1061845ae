"""What shard="auto" finds."""

import os
import pickle

import numpy as np
import pytest

import feedframe as ff

pytestmark = pytest.mark.filterwarnings("error::feedframe.FeedframeWarning")


@pytest.fixture(autouse=True)
def launch(monkeypatch):
    """Replaces a launcher's variables by those in a line such as "RANK=1 WORLD_SIZE=2"."""

    def launch(line):
        for name in list(os.environ):
            if name.startswith(("RANK", "WORLD_", "LOCAL_", "SLURM_", "OMPI_", "PMI", "TF_CONFIG", "TPU_")):
                monkeypatch.delenv(name)
        for setting in line.split():
            monkeypatch.setenv(*setting.split("="))

    launch("")
    return launch


def auto(**options):
    return ff.from_arrays({"id": np.arange(6)}).batches(1, shard="auto", **options)


def ids(batches):
    return [batch["id"].item() for batch in batches]


@pytest.mark.parametrize(
    "line",
    [
        "",
        "WORLD_SIZE=1",
        "LOCAL_RANK=-1",
        "SLURM_PROCID=0 SLURM_NTASKS=4",  # a batch script, with no srun
        "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 PMIX_RANK=0",
        'TF_CONFIG={"cluster":{"chief":["a:1"]}}',
        "TPU_WORKER_HOSTNAMES=localhost",
    ],
)
def test_a_process_on_its_own_gets_every_row(launch, line):
    launch(line)
    assert ids(auto()) == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    "line",
    [
        "RANK=1 WORLD_SIZE=3",
        "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=3 PMIX_RANK=1",
        "PMI_RANK=1 PMI_SIZE=3",
        "SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=3 SLURM_NTASKS=6",
        "RANK=1 WORLD_SIZE=3 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=2",
        "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=3 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=2",
    ],
)
def test_the_innermost_launcher_names_the_rank(launch, line):
    launch(line)
    assert ids(auto()) == [2, 3]


@pytest.mark.parametrize(
    "line",
    [
        "RANK=0",
        "RANK=1",
        "WORLD_SIZE=2",
        "WORLD_SIZE=2 RANK=first",
        "LOCAL_RANK=1 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=2",
        "OMPI_COMM_WORLD_SIZE=2",
        "PMI_RANK=0",
        "PMIX_RANK=0",
        "SLURM_PROCID=1 SLURM_NTASKS=2",
        'TF_CONFIG={"cluster":{"chief":["a:1"],"worker":["b:1"]}}',
        "TF_CONFIG=[",
        "TPU_WORKER_HOSTNAMES=a,b",
    ],
)
def test_signs_of_other_processes_without_a_rank_are_refused(launch, line):
    launch(line)
    with pytest.raises(ff.SchemaError, match=f"though {line.partition('=')[0]} tells"):
        ids(auto())


def test_a_copy_finds_its_own_rank_or_else_keeps_the_last(launch):
    launch("RANK=0 WORLD_SIZE=3")
    loader = auto()
    assert len(loader) == 2
    copy = pickle.loads(pickle.dumps(loader))
    launch("RANK=2 WORLD_SIZE=3")
    assert ids(copy) == [4, 5]
    launch("")
    assert (ids(copy), ids(loader)) == ([4, 5], [0, 1])


def test_a_running_loop_keeps_its_shard(launch):
    launch("RANK=0 WORLD_SIZE=3")
    loop = iter(auto(epochs=2))
    next(loop)
    launch("RANK=2 WORLD_SIZE=3")
    assert ids(loop) == [1, 0, 1]


def test_a_length_from_before_the_group_warns_once(launch):
    loader = auto()
    assert len(loader) == 6
    launch("RANK=1 WORLD_SIZE=2")
    with pytest.warns(ff.FeedframeWarning, match="that length is wrong"):
        assert ids(loader) == [3, 4, 5]
    assert len(loader) == 3
