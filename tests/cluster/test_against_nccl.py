"""The interface that we say NCCL picks, against the real library, on machines made of namespaces."""

import itertools

import pytest

from rldoctor.host.nccl import COMM_ID, FAMILY, IFNAME
from tests.rigs.nccl import choices

pytestmark = [pytest.mark.cluster, pytest.mark.slow]
MACHINES = {
    "loopback alone": {},
    "a workstation": {"docker0": "172.17.0.1/16", "eno1": "10.0.0.5/24"},
    "a node with InfiniBand": {"br-12ab": "172.18.0.1/16", "eth0": "10.0.0.5/24", "ib0": "10.2.0.5/16"},
    "two families": {"eth0": "fd00::5/64", "eth1": "10.0.0.5/24"},
}
SETTINGS = {
    IFNAME: [None, "e", "eth", "=eth", "=eth0,ib0", "^lo,docker", "^=eth0", "lo"],
    FAMILY: [None, "AF_INET", "AF_INET6"],
    COMM_ID: [None, "10.0.0.9:7000", "10.9.9.9:7000", "[fd00::9]:7000", "solo:7000", "nobody:7000"],
}


@pytest.mark.parametrize("interfaces", MACHINES.values(), ids=MACHINES)
def test_we_pick_what_nccl_picks(machine, interfaces):
    for name, address in interfaces.items():
        machine.add_interface(name, address)
    settings = list(itertools.product(*SETTINGS.values()))
    environments = [{name: value for name, value in zip(SETTINGS, one, strict=True) if value} for one in settings]
    answers = dict(zip(settings, choices(machine, environments), strict=True))
    assert any(real for real, _ in answers.values())
    for (names, family, comm_id), (real, ours) in answers.items():
        # With NCCL_COMM_ID its ranks do meet, but the interfaces that are named must then carry the data.
        cannot_send = names not in (None, "e") and answers[names, family, None][0] is None
        assert ours == (None if cannot_send else real), (names, family, comm_id)


def test_both_read_nccls_file_alike(machine, tmp_path):
    machine.add_interface("eth0", "10.0.0.5/24")
    (tmp_path / ".nccl.conf").write_text(f"#{IFNAME}=x0\n{IFNAME}\n{IFNAME}=lo\n{IFNAME}=eth0\n")
    home = {"HOME": str(tmp_path)}
    assert choices(machine, [home, {**home, IFNAME: "eth0"}]) == [["lo (127.0.0.1)"] * 2, ["eth0 (10.0.0.5)"] * 2]
