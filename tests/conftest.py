import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from tests.rigs.doctor import clean_env

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _clean_environment(monkeypatch, request):
    """The developer's proxy or GPU settings must not change a verdict. Tests on real GPUs keep to those named."""
    kept = {"CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"} if request.node.get_closest_marker("gpu") else set()
    for name in os.environ.keys() - clean_env().keys() - kept:
        monkeypatch.delenv(name)


@pytest.fixture
def setenv(monkeypatch):
    def set_all(variables=(), **more):
        for name, value in dict(variables, **more).items():
            monkeypatch.setenv(name, str(value))

    return set_all


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not os.path.exists("/dev/nvidiactl"):
        pytest.skip("needs an NVIDIA GPU")


def pytest_configure():
    """A shell starts background jobs with these ignored, and the processes that tests interrupt would inherit that."""
    for number, handler in ((signal.SIGINT, signal.default_int_handler), (signal.SIGHUP, signal.SIG_DFL)):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, handler)
