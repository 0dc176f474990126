"""A framework's logs.toml."""

import json
import re

import pytest

from rldoctor.causes import load_catalogue, load_log_data
from rldoctor.causes.files import read_cause
from rldoctor.causes.log_data import read_log_data
from rldoctor.core.errors import InputError
from tests.logs.samples import GPU_OOM, traceback
from tests.rigs.doctor import ROOT, rldoctor

MANUALS_EXAMPLE = re.search(r"```toml\n(signs = .*?)```", (ROOT / "docs/cause-files.md").read_text(), re.DOTALL)[1]


@pytest.mark.parametrize("data", load_log_data(), ids=lambda data: data.framework)
def test_built_in_log_data_meets_what_is_asked_of_anothers(data):
    again = read_log_data(data.framework, data.path, is_built_in=False)
    causes = [read_cause(table, load_catalogue()) for table in again.rest.tables("causes")]
    assert again.signs
    assert {cause.id for cause in causes} <= set(load_catalogue())


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("grad_norm =", "gradient =", "metrics.gradient: is not a known field"),
        ("Otter run", "(", "milestones.finish: is not a valid"),
    ],
)
def test_broken_log_data_is_refused_by_its_field(tmp_path, old, new, complaint):
    (tmp_path / "logs.toml").write_text(MANUALS_EXAMPLE.replace(old, new))
    with pytest.raises(InputError, match=complaint):
        read_log_data("otter", str(tmp_path / "logs.toml"), is_built_in=False)


@pytest.mark.slow
def test_a_third_partys_framework_brings_its_own_log_data(tmp_path):
    files = {
        "otter_doctor/__init__.py": "from rldoctor.plugin import Framework\n"
        "framework = Framework('otter', 'Otter', __name__)",
        "otter_doctor/reader.py": "raise SystemExit('explain imported a reader')",
        "otter_doctor/logs.toml": MANUALS_EXAMPLE,
        "otter_doctor-1.dist-info/METADATA": "Name: otter-doctor\nVersion: 1\n",
        "otter_doctor-1.dist-info/entry_points.txt": "[rldoctor.frameworks]\notter = otter_doctor:framework\n",
        "oom.log": "+ otter train --micro-batch 8\n" + traceback(GPU_OOM, file="/env/site-packages/otter/loop.py"),
        "flat.log": "".join(f"step: {step} policy/grad: 0.0\n" for step in range(5)) + "Otter run complete\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)

    def explain(name):
        return json.loads(
            rldoctor("explain", "--format", "json", str(tmp_path / name), env={"PYTHONPATH": str(tmp_path)}).out
        )

    oom, flat = explain("oom.log"), explain("flat.log")
    assert (oom["frameworks"], oom["root_cause"]["fix"].split()[-2:]) == (["otter"], ["--micro-batch", "4"])
    assert (flat["ending"], flat["root_cause"]["cause"]) == ("finished", "no-learning-signal")
