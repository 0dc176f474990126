import contextlib

import pytest

from rldoctor.core.errors import InputError
from rldoctor.job.shell import read_command
from rldoctor.job.values import known
from tests.shell.reading import UNKNOWN, launched, read, runs, spelled


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('run --port=$(free-port) "$(date)/x"', [f"--port={UNKNOWN}", f"{UNKNOWN}/x"]),
        ('A="--a $(x) --b 2"; run $A', ["--a", UNKNOWN, "--b", "2"]),
        ("run ${SLURM_NNODES:-1} $((SLURM_NTASKS * 2)) ${N:-4}", [UNKNOWN, UNKNOWN, "4"]),
        ('run a $EXTRA "$@" --model $MODEL $DATA/train', ["a", "--model", UNKNOWN, f"{UNKNOWN}/train"]),
        ("run $((GPUS * 2)) ${N:?set N}", [UNKNOWN, UNKNOWN]),
        ("N=1 M=1; if probe; then N=2; fi; run $N $M", [UNKNOWN, "1"]),
        ("if probe; then N=2; else N=2; fi; run $N", ["2"]),
        ('A=(x y); probe -c z && A+=(z); run "${A[@]}" ${A[1]} ${#A[@]}', ["x", "y", UNKNOWN, "y", UNKNOWN]),
        ('A="x y"; grep -q z f && A="$A z"; run $A', ["x", "y", UNKNOWN]),
        ("N=1; while probe; do N=$((N + 1)); done; run $N", [UNKNOWN]),
        ("N=1; for f in *.txt; do N=2; done; run $N", [UNKNOWN]),
        ("N=1; case $(x) in a) N=2;; esac; run $N", [UNKNOWN]),
        ("f() { probe || return; N=2; }; N=1; f; run $N", [UNKNOWN]),
        ("N=1; echo 2 | read N; (N=3); run $N", ["1"]),
        ("N=1; read N < file; run $N", [UNKNOWN]),
        ("N=1; source missing.env; M=2; run $N $M ${K:-3}", [UNKNOWN, "2", UNKNOWN]),
        ('N=1; eval "$(settings)"; run $N', [UNKNOWN]),
        ("N=1; export $(xargs < .env); run $N", [UNKNOWN]),
        ('N=1; source ~/.bashrc; eval "$(conda shell.bash hook)"; source /x/bin/activate; run $N', ["1"]),
        ("export A=1; B=2; unset $(compgen -e); run $A $B", [UNKNOWN, "2"]),
        ("run a `# a note` b", ["a", "b"]),
        ("run > log a 2>&1 b", ["a", "b"]),
        ("A=$(cat <<END\n--a 1\nEND\n); run $A", ["--a", "1"]),
        ("A=$(case x in x) true;; esac); run $A b", ["b"]),
        ("f() for i in 1; do run $i; done; ! { f; }", ["1"]),
        ("run data/*.parquet x=[a,b] y=*", [f"data/{UNKNOWN}.parquet", "x=[a,b]", "y=*"]),
        ("for i in 1; { N=$i; }; for ((i = 2; i < 3; i++)) { { M=$i; }; }; run $N $M", ["1", "2"]),
        ("a[1 + 1]=x; b=([1<<1]=y); run ${a[2]} ${b[2]} c[1 2]=z", ["x", "y", "c[1", "2]=z"]),
        (': <<\'"""\'\n\nrun a\n"""\nrun b', ["b"]),
        (": <<E\nE)\na\\\nE\nrun a\nE\n: <<'E'\na\\\nE\nrun b", ["b"]),
        ("N=1; mapfile -t N < file; run $N", [UNKNOWN]),
        ('N=1; printf -v "$(x)" 2; M=1; read "$(x)"; run $N $M', [UNKNOWN, UNKNOWN]),
        ('N=1; for name in "${!N@}"; do declare $name=2; done; run $N', [UNKNOWN]),
        ("N=1 M=1; [[ A == a ]] && N=2; shopt -s nocasematch; case A in a) M=2;; b) N=3;; esac; run $M", [UNKNOWN]),
        ("N=1; [[ A == a ]] && N=2; shopt -s nocasematch; [[ A == b ]] && N=3; run $N", ["1"]),
        ("N=1; shopt -s lastpipe; echo 2 | read N; run $N", ["2"]),
        (
            "grep a | sort && N=2; set -eo pipefail; grep a | sort && M=2; a | b && K=2; run $N $M$N $K",
            ["2", f"{UNKNOWN}2", "2"],
        ),
        ("N=1 M=1 K=1; ulimit -n 9 || N=2; declare -F f && M=2; : > a || K=2; run $N $M $K", [UNKNOWN] * 3),
        ("f() { return $(x); }; N=1; f && N=2; run $N", [UNKNOWN]),
        ("use_a() { N=2; }; N=1; use_$(x); run $N", [UNKNOWN]),
        ("use_a() { N=2; }; N=1; $(x) train.py; $(x)/python; run $N", ["1"]),
        ("N=1 M=1; [ -f job.sh ] && N=2; rm job.sh; [ -f job.sh ] && M=2; run $N $M", ["2", UNKNOWN]),
        ("run $(seq -s, 0 2) $(seq -s : 2) $(seq -w 2)", ["0,1,2", "1:2", UNKNOWN]),
        ("G=4,5,6; run $(echo $G | tr , '\\n' | wc -l) $(awk -F ',' '{print NF}' <<< $G)", ["3", "3"]),
        ("run $(echo $G | tr , ' ' | wc -w) $(x | wc -l) $(echo a | wc -l < f) $(echo a | tr a-z A-Z)", [UNKNOWN] * 4),
        ("run `expr 9 / 2` $(expr 9 / 0)", ["4", UNKNOWN]),
        ('run a\nexit 0\nnotes (that are "not shell', ["a"]),
    ],
)
def test_words(tmp_path, text, words):
    (command,) = runs(read(tmp_path, text))
    assert spelled(command.words[1:]) == words


def test_only_a_whole_unquoted_unknown_may_be_several_words(tmp_path):
    (command,) = runs(read(tmp_path, 'run $(x) "$(x)" a=$(x) $(x)/a $RANDOM'))
    assert [word.may_split for word in command.words[1:]] == [True, False, False, False, False]


def test_nothing_is_run(tmp_path):
    read(tmp_path, "touch a; x=$(touch b) y=`touch c`; eval touch d; echo > e; source <(touch f); mkdir g")
    assert [path.name for path in tmp_path.iterdir()] == ["job.sh"]


def test_words_and_variables_keep_the_line_that_spells_them(tmp_path):
    (tmp_path / "site.env").write_text("\nexport PORT=1\n")
    (command,) = runs(read(tmp_path, '. ./site.env\nA=(\n --a\n)\nB="--b\n --c"\nrun "${A[@]}" $B \\\n --d\n'))
    assert [word.line for word in command.words] == [7, 3, 5, 6, 8]
    origin = command.env["PORT"].origin
    assert (origin.file.endswith("site.env"), origin.line) == (True, 2)


def test_arguments_of_the_script(tmp_path):
    loop = 'while [[ $# -gt 0 ]]; do case $1 in --tp) TP=$2; shift 2;; *) R+=("$1"); shift;; esac; done'
    (command,) = runs(read(tmp_path, loop + '; run $TP "${R[@]}"', ["a b", "--tp", "2"]))
    assert spelled(command.words[1:]) == ["2", "a b"]


def test_the_folder_follows_cd(tmp_path):
    text = 'HERE="$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)"; cd $HERE/a; run; (cd /b); cd ..; run; cd $WORK; run'
    assert [command.cwd for command in runs(read(tmp_path, text))] == [str(tmp_path / "a"), str(tmp_path), None]


def test_a_list_may_start_with_an_unset_variable(tmp_path):
    (command,) = runs(read(tmp_path, "export no_proxy=$no_proxy,localhost CUDA_VISIBLE_DEVICES=$GPUS; run"))
    assert (command.env["no_proxy"].value, command.env["CUDA_VISIBLE_DEVICES"].value) == (",localhost", None)


@pytest.mark.parametrize(
    ("text", "conditional"),
    [
        ("setup && cd x && run", False),
        ("probe || exit 1; run", False),
        ('if [ -z "$TOKEN" ]; then echo usage; exit 1; fi; run', False),
        ("until probe; do sleep 1; done; run", False),
        ("for i in $(seq 1 600); do probe && break; done; run", False),
        ("while true; do run && break; done", False),
        ("#!/bin/zsh\nrun $a", False),
        ("#!/bin/zsh\nrun ${a[1]}", True),
        ("setup || run", True),
        ("grep -q a b && run", True),
        ("if probe; then exit 0; fi; run", True),
        ('if [ "$SLURM_PROCID" = 0 ]; then run; fi', True),
        ("[ -f /no/such/file ] || run", True),
    ],
)
def test_conditional(tmp_path, text, conditional):
    assert [command.conditional for command in runs(read(tmp_path, text))] == [conditional]


@pytest.mark.parametrize(
    ("text", "together"),
    [
        ("run 1; run 2", False),
        ("run 1 & run 2", True),
        ("run 1; run 2 &", False),
        ("run 1 | run 2", True),
        ("run 1 | tee log; run 2", False),
        ("run 1 & wait; run 2", False),
        ("run 1 & p=$!; other & wait $p; run 2", False),
        ("run 1 & other & wait $!; run 2", True),
        ("run 1 & p=$!; kill -9 $p; run 2", False),
        ("run 1 & p=$!; kill -0 $p; trap 'kill $p' EXIT; run 2", True),
        ("run 1 & p=$!; probe || { kill $p; wait; exit 1; }; run 2", True),
        ("run 1 & p=$!; for i in 1 2; do probe && break; [ $i = 2 ] && { kill $p; exit 1; }; done; run 2", True),
        ("run 1 & kill -s 0 $!; run 2", True),
        ("run 1 & disown; wait; run 2", True),
        ("coproc NAME { run 1; }; run 2", True),
        ("run 1 & pip install diffusers skills; run 2", True),
        ("run 1 & (other & wait); run 2", True),
        ("(run 1; run 2) &", False),
        ("(run 1 &); run 2", True),
        ("for i in 1 2; do run $i & done; wait", True),
        ("for i in 1 2; do run $i & wait; done", False),
        ("if probe; then run 1 & else run 2 & fi", False),
    ],
)
def test_which_commands_run_at_once(tmp_path, text, together):
    first, second = runs(read(tmp_path, text))
    assert {
        first.lifetime.overlaps(second.lifetime),
        second.lifetime.overlaps(first.lifetime),
        first.lifetime.overlaps(second.lifetime, surely=True),
    } == {together}


@pytest.mark.parametrize(
    "text",
    [
        "run 1 & pkill -f other",
        "run 1 & while kill -0 $!; do sleep 9; done",
        "run 1 & while [ $(jobs -r | wc -l) -ge 1 ]; do sleep 9; done",
        "run 1 & while true; do ps | grep run || break; sleep 9; done",
        "run 1 & tail --pid=$! -f /dev/null",
        "run 1 & sleep 3h",
        "run 1 & kill $(cat pid)",
        "run 1 & other & wait %2",
        "run 1 & other & wait -n",
        "run 1 & p=$!; if probe; then kill $p; fi",
        "run 1 & lsof -ti:8000 | xargs -r kill -9",
        "run 1 & bash tools/stop_server.sh",
        "(run 1 & trap 'kill $!' EXIT)",
    ],
)
def test_a_job_that_may_have_been_stopped_is_neither_gone_nor_in_the_way(tmp_path, text):
    first, second = runs(read(tmp_path, f"{text}; run 2"))
    assert (first.lifetime.overlaps(second.lifetime), first.lifetime.overlaps(second.lifetime, surely=True)) == (
        True,
        False,
    )


@pytest.mark.parametrize(
    ("text", "surely"),
    [
        ("for i in 1 2; do (flock 9; run $i) 9> lock & done", False),
        ("run 1 & (sleep 3h; run 2) &", False),
        ("run 1 & sleep 600; run 2", True),
        ("run 1 & until curl x; do kill -0 $! || exit 1; sleep 9; done; run 2", True),
    ],
)
def test_waiting_for_a_turn_is_not_waiting_for_a_start(tmp_path, text, surely):
    first, second = runs(read(tmp_path, text))
    assert first.lifetime.overlaps(second.lifetime, surely=True) == surely


@pytest.mark.parametrize(
    ("text", "made"),
    [
        ("mkdir -p out/model", True),
        ("mkdir -p out", False),
        ("echo out/model; ls out; rm -f out/model", False),
        ("python merge.py --to=out", True),
        ("python examples/data_preprocess/gsm8k.py", True),
        ("{ a; b; } > out/model", True),
        ("pip install -e .", False),
    ],
)
def test_files_that_the_script_makes(tmp_path, text, made):
    before, after = runs(read(tmp_path, f"run\n{text}\nrun"))
    assert [command.files.may_create(f"{tmp_path}/out/model") for command in (before, after)] == [False, made]


def test_a_here_document_is_the_content_of_its_file(tmp_path):
    (command,) = runs(read(tmp_path, "N=2\ncat > a.yaml <<END\nn: $N\nEND\ncat <<END > b.yaml\nn: $(x)\nEND\nrun"))
    assert command.files.read(f"{tmp_path}/a.yaml") == "n: 2\n"
    with pytest.raises(InputError, match=r"\$\(x\)"):
        command.files.read(f"{tmp_path}/b.yaml")


@pytest.mark.parametrize(
    ("text", "kept"),
    [("sed -i s/1/2/ a.yaml", False), ("cp b.yaml a.yaml", False), ("sed s/1/2/ a.yaml", True), ("cp a.yaml b", True)],
)
def test_a_file_that_the_script_edits_is_unknown(tmp_path, text, kept):
    (tmp_path / "a.yaml").write_text("n: 1\n")
    (command,) = runs(read(tmp_path, f"{text}; run"))
    with contextlib.nullcontext() if kept else pytest.raises(InputError, match="decides what it holds"):
        assert command.files.read(f"{tmp_path}/a.yaml") == "n: 1\n"


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("sudo sed -i s/1/2/ *.yaml", False),
        ("sed -i s/1/2/ *.py", True),
        ("find . -exec sed -i s/1/2/ {} +", False),
        ("cp other/a.yaml .", False),
        ("python -c \"open('a.yaml', 'w').write('')\"", False),
        ("python - <<END\nyaml.dump({}, open('a.yaml', 'w'))\nEND", False),
        ("python -c \"print(open('a.yaml').read())\"", True),
        ("python patch_config.py a.yaml", False),
        ("python tune.py --out a.yaml", False),
        ("python sft.py --config a.yaml --output_dir out", True),
        ("bash -c 'sed -i s/1/2/ a.yaml'", False),
        ("bash -c 'sed -i s/1/2/ a.yaml'; cat <<END | tee a.yaml\nn: 1\nEND", True),
    ],
)
def test_a_config_that_another_program_may_edit_is_unknown(tmp_path, text, kept):
    (tmp_path / "a.yaml").write_text("n: 1\n")
    files = launched(tmp_path, f"{text}\nrun")[-1].command.files
    with contextlib.nullcontext() if kept else pytest.raises(InputError, match="what it holds"):
        assert files.read(f"{tmp_path}/a.yaml") == "n: 1\n"


@pytest.mark.parametrize(("export", "word"), [("export -f f", UNKNOWN), (":", "1")])
def test_an_exported_function_may_set_a_called_script_s_variables(tmp_path, export, word):
    last = launched(tmp_path, f"f() {{ N=2; }}; {export}; bash -c 'N=1; f; run $N'")[-1]
    assert spelled(last.arguments) == [word]


def test_sbatch_lines_settle_some_of_slurms_variables(tmp_path):
    text = "#!/bin/bash\n#SBATCH -N2 --gres=gpu:a100:4  # cards\n##SBATCH -n 9\n"
    script = read(tmp_path, text + "run $SLURM_NNODES $SLURM_GPUS_ON_NODE $SLURM_NTASKS\n#SBATCH --ntasks=3\n")
    assert {name: (value.value, value.origin.line) for name, value in script.sbatch.items()} == {
        "nodes": ("2", 2),
        "gres": ("gpu:a100:4", 2),
    }
    assert spelled(script.commands[0].words[1:]) == ["2", "4", UNKNOWN]


@pytest.mark.parametrize(
    "words",
    [
        ["X=a b", "run", "$1 ;"],
        ["X='a b' run '$1 ;'"],
        ["bash", "-euo", "pipefail", "-c", 'X="a b" run "$1"', "name", "$1 ;"],
        ["X=a b", "bash", "job.sh", "$1 ;"],
        ["X=a b", "./job.sh", "$1 ;"],
        ["sbatch", "-N", "1", "--export=ALL,X=a b", "job.sh", "$1 ;"],
    ],
)
def test_forms_of_a_command(tmp_path, words):
    (tmp_path / "job.sh").write_text('run "$@"\n')
    (command,) = read_command(words, {}, str(tmp_path)).commands
    assert (spelled(command.words), known(command.env["X"])) == (["run", "$1 ;"], "a b")


@pytest.mark.parametrize(("header", "is_known"), [("#SBATCH -N2", True), ("# by hand", False)])
def test_a_batch_script_that_bash_runs_starts_in_its_submit_folder(tmp_path, header, is_known):
    (tmp_path / "x.sbatch").write_text(f"#!/bin/bash\n{header}\nrun $SLURM_SUBMIT_DIR $SLURM_NNODES\n")
    last = launched(tmp_path, "bash x.sbatch")[-1]
    assert spelled(last.arguments) == [str(tmp_path) if is_known else UNKNOWN, UNKNOWN]


@pytest.mark.parametrize(
    ("condition", "conditional"),
    [('[ "$RANK" = "0" ]', [True]), ("[[ $1 == 0 ]]", [True]), ('[ "$DRY" = 1 ]', []), ('R=; [ "$R" = 0 ]', [])],
)
def test_what_only_the_first_node_runs_is_read_without_its_rank(tmp_path, condition, conditional):
    assert [command.conditional for command in runs(read(tmp_path, f"if {condition}; then run; fi"))] == conditional


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("run \\\n --model <PATH-TO-MODEL> \\\n --seed 1", [2]),
        ("run key=<your key> seed=1", [1]),
        ("run --fast <in.txt >out.txt; sort <in.txt> out.txt", []),
        ("run --stop '<answer>' # --model <name>\ncat <<END\n--model <name> x\nEND", []),
    ],
)
def test_a_placeholder_that_was_not_filled_in(tmp_path, text, lines):
    assert [finding.evidence[0].line for finding in read(tmp_path, text).findings] == lines
