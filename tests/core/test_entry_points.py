"""Entry points are found as `importlib.metadata` finds them."""

import zipfile
from importlib import metadata

import pytest

from rldoctor.core.entry_points import entry_points

DECLARED = "[other]\na = b\n\n[otters]\n# old = gone\njoin = os.path : join [extra]\nmodule=json.decoder\n"


@pytest.mark.parametrize("group", ["otters", "rldoctor.frameworks", "console_scripts"])
@pytest.mark.parametrize("packed", [False, True])
def test_the_same_entry_points_are_found(tmp_path, monkeypatch, group, packed):
    for root, folder, text in [
        ("late", "Ot.ter.egg-info", "[otters]\nx = y"),
        ("early", "ot_ter-2.dist-info", DECLARED),
    ]:
        (tmp_path / root / folder).mkdir(parents=True)
        (tmp_path / root / folder / "entry_points.txt").write_text(text)
        monkeypatch.syspath_prepend(tmp_path / root)
    if packed:
        with zipfile.ZipFile(tmp_path / "job.zip", "w") as archive:
            archive.writestr("heron-1.dist-info/METADATA", "Name: heron\n")
            archive.writestr("heron-1.dist-info/entry_points.txt", "[otters]\nheron = os\n")
        monkeypatch.syspath_prepend(tmp_path / "job.zip")
    assert sorted(entry_points(group)) == sorted((each.name, each.value) for each in metadata.entry_points(group=group))
    assert [each.load() for each in sorted(entry_points("otters"))] == [
        each.load() for each in sorted(metadata.entry_points(group="otters"), key=lambda each: each.name)
    ]
