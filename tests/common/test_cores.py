"""CPU quotas, read from files laid out as the kernel's are."""

import pytest

from framestore.common import cores

V1 = "5:memory:/docker/x\n4:cpu,cpuacct:/docker/x\n3:cpuset:/\n0::/docker/x"


@pytest.mark.parametrize(
    ("groups", "files", "quotas"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, [3]),
        ("0::/", {"cpu.max": "max 100000"}, []),
        ("0::/pod/c", {"pod/c/cpu.max": "max 100000", "pod/cpu.max": "50000 100000"}, [1]),
        (V1, {"cpu,cpuacct/cpu.cfs_quota_us": 100000, "cpu,cpuacct/cpu.cfs_period_us": 50000}, [2]),
        (V1, {"cpu,cpuacct/cpu.cfs_quota_us": -1, "cpu,cpuacct/cpu.cfs_period_us": 50000}, []),
        (None, {}, []),
    ],
)
def test_a_quota_is_found_in_either_version_and_at_any_level(groups, files, quotas, tmp_path):
    named = {f"sys/fs/cgroup/{name}": content for name, content in files.items()}
    for name, content in (named | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert cores.cpu_quotas(tmp_path) == quotas


def test_the_tightest_quota_bounds_the_cores(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(64), raising=False)
    for quotas, expected in (([], 64), ([8, 3], 3), ([100], 64)):
        monkeypatch.setattr(cores, "cpu_quotas", quotas.copy)
        assert cores.available() == expected
