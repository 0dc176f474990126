import pytest

from rldoctor.checking.context import open_context
from rldoctor.core.options import Options
from rldoctor_checks.gpus.for_probes import usable_gpus
from tests.rigs.doctor import gpu_python


@pytest.fixture
def context():
    with open_context(Options(python=gpu_python())) as context:
        yield context


@pytest.fixture
def free_gpus(context):
    """`free_gpus(2)` gives two of our GPUs that nobody uses, or skips the test."""

    def take(count):
        gpus = usable_gpus(context)
        if len(gpus) < count:
            pytest.skip(f"needs {count} free GPUs")
        return gpus[:count]

    return take
