"""The requests that differ between releases."""

import pytest
from packaging.version import Version

from rldoctor.sync import sglang
from rldoctor.sync.protocol import Sample, Tensor, Transport
from rldoctor.sync.server import Server
from rldoctor.sync.sglang import SGLANG
from rldoctor.sync.throwaway import Setup
from rldoctor.sync.vllm_native import VLLM, VllmNative

TENSORS = [Tensor("model.norm.weight", (8,))]


def paths(protocol):
    group = protocol.group("127.0.0.1", 1)
    update = protocol.update(group, TENSORS)
    calls = [*update.begin, *(step.call for step in update.steps), *update.finish, protocol.release(group)]
    return [call.path for call in calls if call], [call.path for call in update.recover]


START, UPDATE, FINISH = "/start_weight_update", "/update_weights", "/finish_weight_update"


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        ("0.20.2", ([UPDATE], [UPDATE])),
        ("0.21.0rc1", ([START, UPDATE, FINISH], [START, FINISH])),
        ("0.32.0", ([START, UPDATE, FINISH, "/shutdown_weight_transfer_engine"], [START, FINISH])),
    ],
)
def test_vllms_routes_by_release(version, expected):
    assert paths(VllmNative(Server(VLLM, Version(version), 2), Transport.VLLM)) == expected


def test_sglang_wraps_an_update_in_a_session_where_it_has_them():
    server = Server(SGLANG, Version("1.0.1"), 2, features=frozenset({sglang.SESSIONS}))
    sent, recovery = paths(sglang.Sglang(server, Transport.TORCH_NCCL))
    assert sent[:3] == ["/begin_weight_update", "/update_weights_from_distributed", "/end_weight_update"]
    assert recovery == ["/end_weight_update"]


@pytest.mark.parametrize(("version", "key"), [("0.4.8.post1", "name"), ("0.4.9", "names")])
def test_sglang_before_named_groups_takes_one_tensor_and_releases_nothing(version, key):
    protocol = sglang.Sglang(Server(SGLANG, Version(version), 1), Transport.TORCH_GLOO)
    group = protocol.group("127.0.0.1", 1)
    assert key in protocol.update(group, TENSORS).steps[0].call.body and protocol.release(group) is None
    assert group.name != protocol.group("127.0.0.1", 1).name


@pytest.mark.parametrize(
    ("version", "transport", "backend", "extension"),
    [
        ("0.15.1", Transport.VLLM, None, True),
        ("0.16.0", Transport.VLLM, "nccl", False),
        ("0.21.0", Transport.GLOO, None, True),
        ("0.22.0", Transport.GLOO, "gloo", True),
    ],
)
def test_the_throwaway_server_is_stock_wherever_it_can_be(tmp_path, version, transport, backend, extension):
    words = Setup(VLLM, Version(version), transport).arguments(tmp_path, 1)
    assert (f'{{"backend": "{backend}"}}' in words, "--worker-extension-cls" in words) == (bool(backend), extension)


@pytest.mark.parametrize(
    ("tokens", "logprobs", "same"),
    [([1, 2], [-1.001, -2.0], True), ([7, 9], [-1.001, -0.1], True), ([1, 2], [-1.0, -2.5], False), ([7], [], False)],
)
def test_samples_differ_by_more_than_noise(tokens, logprobs, same):
    assert Sample.of([1, 2], [-1.0, -2.0]).matches(Sample.of(tokens, logprobs)) is same
