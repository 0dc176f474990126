import codecs
import subprocess

import pytest

from rldoctor.core.errors import InputError
from rldoctor.job.launchers import launches
from rldoctor.job.shell import read_command, read_script
from tests.shell.reading import UNKNOWN, read, runs, spelled

CLEAN = "#!/bin/bash\nN=2\nshow() { :; }\nif true; then\n  true --n $N \\\n    é\nfi\nrun $N é\n"


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ('a\nb "c\nd\n', 2),
        ("a\nif b; then\n c\n", 2),
        ("a\nb\nfi\n", 3),
        ("for i in 1; do\n a\nfi\n", 3),
        ("a\nb $(c\n", 2),
        ("a\nx=(1 2\n", 2),
        ("a &&\n&& b\n", 2),
        ("if a; then\nfi\n", 2),
        ("a\n\nHOME=<your home>\n", 3),
        ("a\nb (c)\n", 2),
    ],
)
def test_a_syntax_error_names_its_line(tmp_path, text, line):
    assert subprocess.run(["bash", "-n"], input=text, text=True, capture_output=True).returncode
    with pytest.raises(InputError, match=f"^job.sh:{line}: "):
        read(tmp_path, text)


@pytest.mark.parametrize("text", ["coproc N while a; do b; done\n", "#!/bin/zsh\nfor i (1 2) a $i\n"])
def test_valid_syntax_that_we_lack_only_warns(tmp_path, text):
    by_name = read(tmp_path, f"{text}touch ran\n")
    for script in (by_name, read_command(["bash", "job.sh"], {}, str(tmp_path))):
        assert ([finding.severity for finding in script.findings], script.commands) == (["warn"], [])
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("text", ["exit\n\0", "#" * (2 << 20), "{ " * 50 + "a" + "; }" * 50], ids=range(3))
def test_a_limit_does_not_stop_a_command_but_a_syntax_error_does(tmp_path, text):
    (tmp_path / "job.sh").write_text(text)
    (finding,) = read_command(["bash", "job.sh"], {}, str(tmp_path)).findings
    assert finding.severity == "warn"
    for words in (["bash", "-c", "fi"], ["bash", "absent.sh"]):
        with pytest.raises(InputError):
            read_command(words, {}, str(tmp_path))


def saved_as(folder, data):
    (folder / "job.sh").write_bytes(data)
    return read_script("job.sh", {}, str(folder))


@pytest.mark.parametrize(
    ("data", "severity", "named"),
    [
        (CLEAN.replace("\n", "\r\n").encode(), "fail", "CRLF"),
        (CLEAN.replace("\n", "\r").encode(), "fail", "carriage returns"),
        (CLEAN.replace("N=2\n", "N=2\r\n").encode(), "warn", "CRLF"),
        (codecs.BOM_UTF8 + CLEAN.encode(), "warn", "byte-order mark"),
        (codecs.BOM_UTF8 + CLEAN.replace("N=2", "#SBATCH -N 1\nN=2").encode(), "fail", "sbatch refuses"),
        (CLEAN.encode("utf-16"), "fail", "UTF-16"),
    ],
)
def test_a_badly_saved_script_is_read_and_the_fix_mends_it(tmp_path, data, severity, named):
    script = saved_as(tmp_path, data)
    assert spelled(runs(script)[0].words) == ["run", "2", "é"]
    (finding,) = script.findings
    assert (finding.severity, named in finding.message) == (severity, True)
    subprocess.run(["bash", "-c", finding.fix.splitlines()[-1]], cwd=tmp_path, check=True)
    mended = read_script("job.sh", {}, str(tmp_path))
    assert (mended.findings, mended.commands) == ([], script.commands)


@pytest.mark.parametrize("data", [CLEAN.encode(), CLEAN.encode("cp1252"), b"# pasted\r\nrun\n"])
def test_harmless_ways_of_saving(tmp_path, data):
    assert saved_as(tmp_path, data).findings == []


@pytest.mark.parametrize("gap", ["\\ \n", "\n", "\\\n# --b 2 \\\n", "\\\n\n"])
def test_a_broken_continuation_warns(tmp_path, gap):
    (finding,) = read(tmp_path, f"run --a 1 {gap}  trainer.nnodes=2\n").findings
    assert (finding.severity, finding.evidence[0].line) == ("warn", 1 + gap.count("\n"))


@pytest.mark.parametrize(
    ("words", "warns"),
    [
        ("--tp\xa02", True),
        ("\u2013tp 2", True),
        ("name=\u201ca b\u201d", True),
        ("--name 'a \u2013 b\xa0c'; echo \u201chello\u201d", False),
    ],
)
def test_typography_from_a_web_page_warns(tmp_path, words, warns):
    findings = read(tmp_path, f"true\nrun {words}\n").findings
    assert [(finding.severity, finding.evidence[0].line) for finding in findings] == [("warn", 2)] * warns


@pytest.mark.parametrize("launcher", ["accelerate launch --config_file", "ray job submit --runtime-env"])
@pytest.mark.parametrize(("condition", "severity"), [("", "fail"), ("if probe; then", "warn")])
def test_a_launcher_s_config_that_does_not_parse_fails_where_it_surely_runs(tmp_path, launcher, condition, severity):
    (tmp_path / "a.yaml").write_text("a:\n\tb: 1\n")
    script = read(tmp_path, f"{condition} {launcher} a.yaml train.py; {condition and 'fi'}")
    launches(script, lambda package: None)
    (finding,) = script.findings
    assert (finding.severity, finding.evidence[0].line, "tab" in finding.evidence[0].text) == (severity, 2, True)


@pytest.mark.parametrize(
    ("text", "missing"),
    [
        ("ray job submit --runtime-env env.yaml -- python a.py", ["env.yaml"]),
        ("echo {} > env.yaml; ray job submit --runtime-env env.yaml -- python a.py", []),
        ("sbatch --wrap \"srun bash -c 'bash /absent/one.sh a=1'\"", ["/absent/one.sh"]),
        ("./next.sh", ["./next.sh"]),
        ("cp /elsewhere/next.sh next.sh; bash next.sh", []),
        ("docker run image bash /inside/one.sh", []),
    ],
)
def test_a_file_that_the_script_needs_and_nothing_makes_warns(tmp_path, text, missing):
    script = read(tmp_path, text)
    launches(script, lambda package: None)
    assert [(one.cause, one.severity) for one in script.findings] == [("path-missing", "warn")] * len(missing)
    assert all(name in finding.message for name, finding in zip(missing, script.findings, strict=True))


@pytest.mark.parametrize(
    "text",
    [
        "set -euo pipefail; CARDS=2; run $CARD",
        "set -o nounset; run ${CARD%.*}",
        "set -u; run $((CARD * 2))",
        "set -u; export LIST=$CARD:more",
        "set -u; run ${CARD:-1} ${CARD+x} ${CARDS[@]} $@",
        "set -u; CARD=; run $CARD",
        "set -u; set +u; run $CARD",
        "run $CARD",
        "set -u; if false; then run $CARD; fi",
        "set -u; for CARD in 1; do run $CARD; done",
    ],
)
def test_an_unset_variable_warns_where_bash_stops_at_it(tmp_path, text):
    stopped = subprocess.run(["bash", "-c", f"run() {{ :; }}; {text}"], capture_output=True, text=True, env={})
    said = ["CARD: unbound variable" in finding.message for finding in read(tmp_path, text).findings]
    assert said == [True] * ("CARD: unbound variable" in stopped.stderr)


@pytest.mark.parametrize(
    "text", ["source /absent.sh; run $CARD", "if probe; then run $CARD; fi", "run $SLURM_JOB_ID $1"]
)
def test_a_variable_that_may_be_set_or_never_read_does_not_warn(tmp_path, text):
    assert read(tmp_path, f"set -u; {text}").findings == []


def test_a_called_script_that_does_not_parse_only_warns(tmp_path):
    (tmp_path / "other.sh").write_text("a\nfi\n")
    script = read(tmp_path, "bash other.sh\nrun\n")
    assert launches(script, lambda package: None)[-1].target.text == "run"
    assert "other.sh:2" in script.findings[0].evidence[0].text


@pytest.mark.parametrize(
    "text",
    [
        "a=x\n" + "a=$a$a\n" * 60 + "run $a",
        "run {1..999999999999}",
        "a=a+1; run $((a))",
        "run $((" + "(" * 500 + "1" + ")" * 500 + "))",
        "a=" + "a" * 50 + "; [[ $a =~ (a+)+b ]] && b=1; run $b",
        "source /dev/zero; run $a",
        "f() { f; }; f; run $a",
    ],
    ids=range(7),
)
def test_what_exceeds_a_limit_is_unknown(tmp_path, text):
    assert spelled(runs(read(tmp_path, text))[0].words[1:]) == [UNKNOWN]


@pytest.mark.parametrize("text", ["$(" * 999, "if a; then " * 999, 'a "${b:-' * 999, "(" * 999], ids=range(4))
def test_nesting_has_a_limit(tmp_path, text):
    with pytest.raises(InputError, match=r"limit|never closed"):
        read(tmp_path, text)


@pytest.mark.slow
@pytest.mark.parametrize("text", ["a=1\n" * 250_000, "run " + '""' * 500_000], ids=range(2))
def test_length_has_a_limit(tmp_path, text):
    with pytest.raises(InputError, match=r"^job.sh:\d+: longer than the limit"):
        read(tmp_path, text)


def test_an_escape_that_is_no_character_can_still_be_a_path(tmp_path):
    assert runs(read(tmp_path, "run $'a\\ud800'"))[0].words[1].text.encode() == "a\ufffd".encode()


@pytest.mark.slow
@pytest.mark.parametrize("bomb", ["f() { f | f & }; f", "bash job.sh; bash job.sh", 'x=\'eval "$x"\'; eval "$x"'])
def test_endless_work_ends_with_a_warning_and_keeps_what_was_read(tmp_path, bomb):
    script = read(tmp_path, f"run\n{bomb}\n")
    assert launches(script, lambda package: None)[0].target.text == "run"
    assert "Only part" in script.findings[0].message
