"""The default number of threads, on made-up trees of control groups that are laid out as the kernel's are."""

import os
import threading

import pytest

import feedframe as ff
from feedframe import cores

DISK = "21 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw"
V2 = "30 21 0:26 {root} {at} rw,nosuid,nodev shared:4 master:1 - cgroup2 cgroup2 rw,nsdelegate"
V1 = "31 21 0:27 {root} {at}/cpu,cpuacct ro,nosuid - cgroup cgroup rw,cpu,cpuacct"
CPUSET = "32 21 0:28 {root} {at}/cpuset ro,nosuid - cgroup cgroup rw,cpuset"


def cfs(folder, quota, period=100_000):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": period}


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def lay_out(groups, mounts, files, root="/", affinity=12):
        proc, tree = tmp_path / "proc", tmp_path / "control groups"
        proc.mkdir()
        (proc / "cgroup").write_text(groups + "\n")
        at = str(tree).replace(" ", r"\040")
        (proc / "mountinfo").write_text("\n".join([DISK, *mounts, ""]).format(root=root, at=at))
        for name, value in files.items():
            (tree / name).parent.mkdir(parents=True, exist_ok=True)
            (tree / name).write_text(f"{value}\n")
        monkeypatch.setattr(cores, "_PROC", proc)
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(affinity)), raising=False)

    monkeypatch.delenv("LOCAL_WORLD_SIZE", raising=False)
    return lay_out


@pytest.mark.parametrize(
    ("limit", "threads"),
    [
        ("400000 100000", 4),
        ("150000 100000", 2),
        ("1000 100000", 1),
        ("30000 10000", 3),
        ("max 100000", 12),
        ("6400000 100000", 12),
        ("", 12),
        ("100000 0", 12),
    ],
)
def test_a_container_with_its_own_namespace(machine, limit, threads):
    machine("0::/", [V2], {"cpu.max": limit})
    assert cores.default_threads() == threads


@pytest.mark.parametrize(("pod", "container", "threads"), [(3, 5, 3), (5, 3, 3), (5, "max", 5), (5, None, 5)])
def test_the_least_quota_of_nested_groups_holds(machine, pod, container, threads):
    files = {"pods/cpu.max": "max 1", "pods/a/cpu.max": f"{pod} 1", "pods/b/cpu.max": "1 1"}
    files |= {"pods/a/cri:7/cpu.max": f"{container} 1"} if container else {}
    machine("0::/pods/a/cri:7", [V2], files)
    assert cores.default_threads() == threads


@pytest.mark.parametrize(("job", "step", "threads"), [(300_000, -1, 3), (-1, 250_000, 3), (-1, -1, 12)])
def test_version_1_beside_version_2(machine, job, step, threads):
    files = cfs("cpu,cpuacct", -1) | cfs("cpu,cpuacct/job", job) | cfs("cpu,cpuacct/job/step", step)
    files |= cfs("cpu,cpuacct/other", 100_000)
    machine("4:cpu,cpuacct:/job/step\n3:cpuset:/other\n1:name=systemd:/other\n0::/other", [CPUSET, V1, V2], files)
    assert cores.default_threads() == threads


@pytest.mark.parametrize(("group", "threads"), [("/docker/f00", 4), ("/docker/f00/inner", 2), ("/docker/f001", 12)])
def test_a_container_that_has_only_its_own_group_mounted(machine, group, threads):
    files = cfs("cpu,cpuacct", 200_000, 50_000) | cfs("cpu,cpuacct/inner", 200_000)
    machine(f"4:cpu,cpuacct:{group}", [V1], files, root="/docker/f00")
    assert cores.default_threads() == threads


def test_a_process_outside_its_namespace_is_not_held_to_that_quota(machine):
    machine("0::/../other", [V2], {"cpu.max": "1 1"})
    assert cores.default_threads() == 12


def test_a_system_without_control_groups(machine, monkeypatch, tmp_path):
    machine("", [], {}, affinity=64)
    monkeypatch.setattr(cores, "_PROC", tmp_path / "absent")
    assert cores.default_threads() == 16


@pytest.mark.parametrize(
    ("quota", "affinity", "ranks", "threads"), [(8, 64, 4, 2), (64, 8, 2, 4), (2, 64, 8, 1), (48, 96, 2, 16)]
)
def test_ranks_share_what_quota_and_affinity_leave(machine, monkeypatch, quota, affinity, ranks, threads):
    machine("0::/", [V2], {"cpu.max": f"{quota}00000 100000"}, affinity=affinity)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(ranks))
    assert cores.default_threads() == threads


def test_a_loader_keeps_to_the_quota_unless_it_is_given_threads(machine):
    machine("0::/", [V2], {"cpu.max": "100000 100000"})
    frame, together = ff.from_arrays({"x": range(64)}), threading.Barrier(3, timeout=60)
    assert len(set(frame.batches(1).map(lambda _: threading.get_ident()))) == 1
    assert sorted(frame.limit(3).batches(1, threads=3).map(lambda _: together.wait())) == [0, 1, 2]
