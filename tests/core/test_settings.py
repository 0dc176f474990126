import pytest
from hypothesis import given
from hypothesis import strategies as st

import rldoctor
from rldoctor import InputError
from rldoctor.checking.option_sources import load_settings, merge_settings, options_from

CLEAN = 'level = "quick"\nport = [8000, 8001]\nmodel = "modèles/a"\ngpu-memory = "80GB"\nskip = "oom, gpus"\n'
READ = {"level": "quick", "ports": (8000, 8001), "model": "modèles/a", "gpu_memory": 80 << 30, "skip": ("oom", "gpus")}


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return (tmp_path / "rldoctor.toml").write_bytes


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "  \r"])
def test_the_file_reads_the_same_however_it_was_saved(saved, encoding, line_end):
    saved(CLEAN.replace("\n", line_end).encode(encoding))
    assert load_settings() == READ


def test_flags_override_the_file(saved):
    saved(b'[check]\nlevel = "quick"\nport = 1\ngpus = 4\nstrict = true\nscript = "job.sh"')
    options = options_from(merge_settings({"ports": ["2"], "gpus": 0, "strict": False, "tp": None, "command": ["x"]}))
    assert (options.level, options.ports, options.gpus, options.strict, options.script) == (
        "quick",
        (2,),
        0,
        False,
        None,
    )


def test_paths_start_at_the_files_own_folder(tmp_path):
    (tmp_path / "site.toml").write_text('cause_folders = "causes"\nlog = "a.log"\npython = "python3"')
    settings = load_settings(str(tmp_path / "site.toml"))
    assert settings == {"cause_folders": (f"{tmp_path}/causes",), "logs": (f"{tmp_path}/a.log",), "python": "python3"}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("broadcast = true", "command line only"),
        ("levle = 'quick'", "did you mean 'level'"),
        ("port = 70000", "port must be a whole number from 1 to 65535"),
        ("timeout = nan", "timeout must be a number of seconds"),
        ("gpus = true", "gpus must be a whole number"),
        ("server = 'ftp://x'", "server must be a URL"),
        ("level = quick", "line 1"),
        ("ignore = ['port-in-usse']", "did you mean 'port-in-use'"),
        ("only = ['prots']", "did you mean 'ports'"),
        ("python = '/no/such/python'", "no such program"),
        ("log = 'gone.log'", "gone.log: No such file"),
    ],
)
def test_a_bad_setting_is_named(saved, text, complaint):
    saved(text.encode())
    with pytest.raises(InputError, match=complaint):
        rldoctor.check(level="static")


keys = st.sampled_from([*READ, "server", "timeout", "logs", "check", "python", "strict", "cause_folders"])
values = st.sampled_from(
    ["1", "-1", "1e999", "[]", "[[1]]", "{}", "''", "'['", "'http://['", "1979-05-27", '"\\u0000"', "'²'"]
)


@given(st.lists(st.tuples(keys, values).map(" = ".join)).map("\n".join).map(str.encode) | st.binary())
def test_no_file_crashes_the_reader(tmp_path_factory, data):
    path = tmp_path_factory.getbasetemp() / "fuzzed.toml"
    path.write_bytes(data)
    try:
        assert isinstance(load_settings(str(path)), dict)
    except InputError as error:
        assert "fuzzed.toml" in str(error)
