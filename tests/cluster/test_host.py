"""Host ranges, peers' variables, cgroups, and each library's choice of interface."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rldoctor.host import hostlist
from rldoctor.host.addresses import Lookup
from rldoctor.host.cgroup import Cgroup, read_cgroup
from rldoctor.host.interfaces import Address
from rldoctor.host.nccl import nccl_settings
from rldoctor.host.peers import Place, place_of
from rldoctor.host.picks import gloo_pick, nccl_pick, vllm_pick
from rldoctor.host.rdma import rdma_ports, selected_by


@pytest.mark.parametrize(
    ("names", "text"),
    [
        ("gpu01 gpu02 gpu03 gpu07 login", "gpu[01-03,07],login"),
        ("n8 n9 n10 n11", "n[8-11]"),
        ("r1n1 r1n2 r2n1", "r1n[1-2],r2n1"),
        ("w-1.eu1.example w-2.eu1.example", "w-[1-2].eu1.example"),
        ("10.0.0.1 10.0.0.2", "10.0.0.[1-2]"),
    ],
)
def test_host_ranges(names, text):
    assert hostlist.compress(reversed(names.split())) == text
    assert hostlist.expand(text) == names.split()


HOST_NAMES = [
    stem + number + tail
    for stem in ("a", "ab")
    for number in ("", *["0", "1", "2", "01", "02", "09", "9", "10", "010", "099", "100"])
    for tail in ("", "-x")
]


@settings(max_examples=60)
@given(st.sets(st.sampled_from(HOST_NAMES), max_size=12))
def test_a_host_range_names_exactly_its_hosts(names):
    assert sorted(hostlist.expand(hostlist.compress(names))) == sorted(names)


@pytest.mark.parametrize("text", ["n[1-", "n[a]", "n[5-1]", "n[0-99999999]"])
def test_a_broken_host_range_is_refused(text):
    with pytest.raises(ValueError):
        hostlist.expand(text)


@pytest.mark.parametrize(
    ("variables", "place"),
    [
        ("", Place(None, None, None, None)),
        ("RANK=8 WORLD_SIZE=16 LOCAL_WORLD_SIZE=8 MASTER_ADDR=a MASTER_PORT=5", Place(1, 2, "a", 5)),
        ("RANK=0 WORLD_SIZE=3 MASTER_PORT=auto", Place(0, 3, None, None)),
        ("RANK=1 WORLD_SIZE=16 PET_NNODES=2 PET_NODE_RANK=1 PET_MASTER_ADDR=a", Place(1, 2, "a", None)),
        ("JOB_COMPLETION_INDEX=2 NNODES=4", Place(2, 4, None, None)),
        ("SKYPILOT_NODE_RANK=1 SKYPILOT_NODE_IPS=10.0.0.5\n10.0.0.6", Place(1, 2, "10.0.0.5", None)),
        (
            "SLURM_STEP_ID=0 SLURM_NODEID=1 SLURM_NNODES=2 WORLD_SIZE=16 SLURM_JOB_NODELIST=g[3-4]",
            Place(1, 2, "g3", None),
        ),
    ],
)
def test_the_place_among_peers(variables, place):
    assert place_of(dict(word.split("=") for word in variables.split(" ") if word)) == place


def tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return root


def test_cgroup_2_takes_the_tightest_limit_of_any_parent(tmp_path):
    job = "sys/fs/cgroup/job"
    files = {
        "proc/self/cgroup": "0::/job/task",
        "proc/self/mountinfo": "30 20 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw",
        f"{job}/memory.max": 1000,
        f"{job}/memory.current": 900,
        f"{job}/memory.stat": "anon 300\ninactive_file 500\nactive_file 100",
        f"{job}/cpu.max": "150000 100000",
        f"{job}/task/cpu.max": "max 100000",
        f"{job}/task/memory.max": "max",
        f"{job}/task/memory.events": "oom 5\noom_kill 2",
        f"{job}/task/pids.max": 64,
        f"{job}/task/pids.current": 3,
    }
    assert read_cgroup(tree(tmp_path, files)) == Cgroup(1000, 300, 1.5, 64, 3, 2)


def test_cgroup_1_in_a_container_whose_own_group_is_the_top(tmp_path):
    files = {
        "proc/self/cgroup": "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n0::/",
        "proc/self/mountinfo": "1 0 0:1 /docker/abc /cg/memory ro - cgroup cgroup rw,memory\n"
        "2 0 0:2 /docker/abc /cg/cpu ro - cgroup cgroup rw,cpu,cpuacct",
        "cg/memory/memory.limit_in_bytes": 9223372036854771712,
        "cg/memory/memory.usage_in_bytes": 50,
        "cg/memory/memory.oom_control": "oom_kill_disable 0\noom_kill 1",
        "cg/cpu/cpu.cfs_quota_us": 400000,
        "cg/cpu/cpu.cfs_period_us": 100000,
    }
    assert read_cgroup(tree(tmp_path, files)) == Cgroup(memory_used=50, cpus=4, oom_kills=1)


def test_without_proc_nothing_is_known_of_the_cgroup(tmp_path):
    assert read_cgroup(tmp_path) == Cgroup()


ADDRESSES = [
    Address("lo", "127.0.0.1"),
    Address("docker0", "172.17.0.1"),
    Address("eno1", "10.9.0.1", running=False),
    Address("br-9", "172.18.0.1"),
    Address("eth0", "10.0.0.1"),
    Address("eth01", "10.1.0.1"),
]


def test_a_bridge_that_carries_the_default_route_leads_outward():
    assert [Address("br-ex", "10.0.0.1", uplink=uplink).outward for uplink in (True, False)] == [True, False]


def interface(pick):
    return pick.address and pick.address.interface


@pytest.mark.parametrize(
    ("setting", "picked"),
    [
        ("", "br-9"),
        ("eth", "eth0"),
        ("=eth01", "eth01"),
        ("=eth", None),
        ("eno1", None),
        ("^lo,docker,br", "eth0"),
        ("^=lo,docker", "docker0"),
        ("ib0,eth", "eth0"),
    ],
)
def test_nccls_choice(setting, picked):
    assert interface(nccl_pick({"NCCL_SOCKET_IFNAME": setting}, ADDRESSES, Lookup)) == picked


def test_left_to_itself_nccl_prefers_infiniband_and_takes_docker_before_loopback():
    assert interface(nccl_pick({}, [*ADDRESSES, Address("ib0", "10.2.0.1")], Lookup)) == "ib0"
    assert interface(nccl_pick({}, ADDRESSES[:2], Lookup)) == "docker0"


def test_nccls_file_counts_unless_the_variable_is_set(tmp_path):
    (tmp_path / ".nccl.conf").write_text("# site\nNCCL_SOCKET_IFNAME=ib0\nNCCL_DEBUG=WARN\n")
    settings = nccl_settings({"HOME": str(tmp_path), "NCCL_DEBUG": "INFO"})
    assert (settings["NCCL_SOCKET_IFNAME"], settings["NCCL_DEBUG"]) == ("ib0", "INFO")


@pytest.mark.parametrize(
    ("setting", "hostname", "picked"),
    [
        ("", "10.0.0.1", "eth0"),
        ("", "127.0.1.1", "lo"),
        ("", "10.5.5.5", "lo"),
        ("eth", "", None),
        ("eth0,x1", "", None),
    ],
)
def test_gloos_choice(setting, hostname, picked):
    assert interface(gloo_pick({"GLOO_SOCKET_IFNAME": setting}, ADDRESSES, [hostname])) == picked


def test_vllms_choice():
    assert interface(vllm_pick({"VLLM_HOST_IP": "10.1.0.1"}, ADDRESSES)) == "eth01"
    assert interface(vllm_pick({"VLLM_HOST_IP": "10.5.5.5"}, ADDRESSES)) is None


def test_rdma_ports_and_nccls_selection(tmp_path):
    files = {}
    for device, state, layer in (("mlx5_1", "4: ACTIVE", "InfiniBand"), ("mlx5_10", "1: DOWN", "Ethernet")):
        port = f"sys/class/infiniband/{device}/ports/1"
        files |= {f"{port}/state": state, f"{port}/link_layer": layer, f"{port}/phys_state": "3: Disabled"}
    up, down = ports = rdma_ports(tree(tmp_path, files))
    assert (up.active, str(down)) == (True, "mlx5_10:1 (RoCE) is DOWN, Disabled")
    selections = [selected_by(setting, ports) for setting in ("", "mlx5_1", "=mlx5_1:1", "^=mlx5_1", "mlx5_1:2")]
    assert selections == [ports, ports, [up], [down], []]
