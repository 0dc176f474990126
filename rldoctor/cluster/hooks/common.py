"""What the hooks of all schedulers share."""

import shlex
from dataclasses import dataclass

EXAMPLE_JOB = ("python", "train.py")


@dataclass(frozen=True)
class Hook:
    """What the user asked to have written into a hook."""

    options: tuple[str, ...] = ()  # further ones for `rldoctor check`
    command: tuple[str, ...] = ()  # the job
    program: str = "rldoctor"  # where it is, for a job that lacks it on PATH
    image: str = "my-trainer:latest"
    source: str | None = None  # where pip gets rldoctor; by default, where this copy came from

    @property
    def names_script(self) -> bool:
        return any(option.partition("=")[0] == "--script" for option in self.options)

    def arguments(self, defaults: str = "", forced: str = "") -> str:
        job = f"-- {shlex.join(self.command)}" if self.command else ""
        return " ".join(filter(None, (defaults, shlex.join(self.options), forced, job)))


def gate(call: str, after: str = "") -> str:
    """Shell lines that run the check and exit if it failed. Safe under `set -eu`."""
    return (
        f"rldoctor_report=$({call}) && rldoctor_status=0 || rldoctor_status=$?\n"
        "printf '%s\\n' \"$rldoctor_report\"\n"
        f"{after}"
        'if [ "$rldoctor_status" = 1 ] && [ -n "$rldoctor_report" ]; then exit 1; fi\n'
    )


def find_program(hook: Hook) -> str:
    return f"rldoctor_program=$(command -v rldoctor || echo {shlex.quote(hook.program)})\n"
