"""The hook for Slurm: lines for a batch script, and a task prolog."""

from textwrap import indent

from ...children.workspace import MARKER
from .common import Hook, find_program, gate


def batch(hook: Hook) -> str:
    own_script = "" if hook.command or hook.names_script else ' --script "$0"'
    call = f'"$rldoctor_program" check {hook.arguments(f"--cluster slurm{own_script}")} </dev/null'
    return f"# Check every node, and end the job here if it is bound to fail.\n{find_program(hook)}{gate(call)}"


def _task_check(hook: Hook) -> str:
    """Write the check of a task prolog.

    It has no `exit 0`: pasted into a batch script, that would make all that follows look as if it might not run.
    """
    call = f'"$rldoctor_program" check {hook.arguments(forced="--level quick --mid-job")} 2>/dev/null'
    return f"""\
{find_program(hook)}\
report=$({call}) && status=0 || status=$?
# Slurm obeys what a task prolog writes, so every line is marked as one to print.
say() {{ printf '%s\\n' "$1" | cut -c 1-1000 | sed 's/^/print /'; }}
if [ "$status" = 1 ] && [ -n "$report" ]; then say "$report"; exit 1; fi
case "${{SLURM_LOCALID:-0}} $status $report" in
"0 0 "*WARN* | "0 3 "?*) say "$report" ;;
"0 0 "*) ;;
"0 "*) say "rldoctor did not run (exit status $status); the task starts unchecked" ;;
esac
"""


_ELSEWHERE = "# It does nothing in a node Prolog, whose failure would drain the node, nor in rldoctor's own steps.\n"


def _context(default: str) -> str:
    return f'"${{SLURM_SCRIPT_CONTEXT:-{default}}}${{{MARKER}:-}}"'


def prolog(hook: Hook) -> str:
    return (
        "#!/bin/sh\n"
        "# A task prolog: make it executable, then `srun --task-prolog=/path/to/it`, or TaskProlog in slurm.conf.\n"
        f"{_ELSEWHERE}[ {_context('prolog_task')} = prolog_task ] || exit 0\n"
        f"{_task_check(hook)}exit 0\n"
    )


def whole(hook: Hook) -> str:
    return (
        "#!/bin/sh\n"
        "# rldoctor for Slurm, in either of two ways (`--part batch` or `--part prolog` prints just one):\n"
        "#   paste it into a batch script, after the lines that set up the job's environment;\n"
        "#   or save it, make it executable, and give it to `srun --task-prolog`.\n"
        f"{_ELSEWHERE}"
        "# From Slurm 23.02 a job inherits the context of any TaskProlog. In a prolog, the task is still slurmstepd.\n"
        'rldoctor_task=$(cat "/proc/${SLURM_TASK_PID:-0}/comm" 2>/dev/null) || rldoctor_task=slurmstepd\n'
        f'case {_context("batch")}:"$rldoctor_task" in\n'
        f"prolog_task:slurmstepd*)\n{indent(_task_check(hook), '    ')}    ;;\n"
        f"batch:* | prolog_task:*)\n{indent(batch(hook), '    ')}    ;;\n"
        "esac\n"
    )
