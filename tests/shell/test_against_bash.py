"""Bash itself is the reference, on generated scripts that do nothing but print."""

import contextlib
import random
import subprocess

import pytest

from rldoctor.core.errors import InputError
from rldoctor.job.launchers import launches
from rldoctor.job.shell import read_command
from rldoctor.job.values import inherited
from tests.shell.scripts import Generator

ENV = {"HOME": "/home/someone", "LC_ALL": "C.UTF-8", "PATH": "/usr/bin:/bin"}
# Prints the exported X, then the arguments. `set -f` keeps files out of it.
SHOW = """set -f
show() { if [[ ${X@a} == *x* && -v X ]]; then printf '%s\\0' "$X" "$@"; else printf '%s\\0' - "$@"; fi; printf '\\1'; }
"""
TOKENS = (
    *("if", "then", "elif", "else", "fi", "for", "in", "do", "done", "while", "case", "esac", ";;", ";", "&", "&&"),
    *("||", "|", "(", ")", "{", "}", "\n", "\n", "a", "a", "b", "x=1", "f()", "$(", '"', "'", ">", "2>&1", "#"),
)
NOISE = (
    *TOKENS,
    *("!", "[[", "]]", "((", "))", "${", "$((", "`", "\\", "<<E", "<<<", "x=(", "[", "]", "=", "*", "..", ",", ":"),
    *("$x", '"$(x)"', "$@", "read", "eval", "local", "export", "declare", "unset", "shift", "set", "source", "-a"),
    *("-A", "-d", "--", "cd", "wait", "break", "return", "exit", "python", "-m", "torchrun", "accelerate launch"),
    *("ray job submit", "ray start --head", "srun", "-N", "docker run", "bash -c", "env", "uv run", "conda run"),
    *("deepspeed", "sbatch", "--nnodes", "--config_file", "--runtime-env-json", "--include", "--rdzv-endpoint"),
)


def shown_by_bash(script, folder):
    run = subprocess.run(["bash", "-c", SHOW + script], env=ENV, cwd=folder, capture_output=True, text=True)
    assert not run.stderr, script
    return [call.split("\0")[:-1] for call in run.stdout.split("\1")[:-1]]


def shown_by_reader(script, folder):
    return [
        [command.env["X"].value if "X" in command.env else "-"]
        + [None if word.why_unknown else word.text for word in command.words[1:]]
        for command in read_command([script], inherited(ENV), str(folder)).commands
    ]


@pytest.mark.parametrize("seeds", [range(20), pytest.param(range(20, 400), marks=pytest.mark.slow)], ids=str)
def test_commands_get_the_words_and_variables_that_bash_gives_them(seeds, tmp_path):
    for seed in seeds:
        script = Generator(seed).script()
        assert shown_by_reader(script, tmp_path) == shown_by_bash(script, tmp_path), script


@pytest.mark.slow
def test_nothing_that_bash_parses_is_refused(tmp_path):
    refused = 0
    for seed in range(600):
        chance = random.Random(seed)
        text = " ".join(chance.choices(TOKENS, k=chance.randint(1, 7))) + "\n"
        try:
            read_command([text], {}, str(tmp_path))
        except InputError:
            refused += 1
            assert subprocess.run(["bash", "-n"], input=text, capture_output=True, text=True).returncode, text
    assert refused > 100


@pytest.mark.parametrize("seeds", [range(60), pytest.param(range(60, 900), marks=pytest.mark.slow)], ids=str)
def test_noise_and_damaged_scripts_are_read_or_refused_but_never_crash(seeds, tmp_path):
    read = 0
    for seed in seeds:
        chance = random.Random(seed)
        text = " ".join(chance.choices(NOISE, k=chance.randint(1, 10)))
        if seed % 3 == 0:
            script = Generator(seed).script()
            at = chance.randrange(len(script))
            text = script[:at] + chance.choice(NOISE) + script[at + chance.randrange(4) :]
        with contextlib.suppress(InputError):
            launches(read_command([text + "\n"], inherited(ENV), str(tmp_path)), lambda package: None)
            read += 1
    assert read > len(seeds) / 10
