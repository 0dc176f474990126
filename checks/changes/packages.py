"""The packages that differ from the baseline's, and the known bugs that came with them."""

import shlex
from collections.abc import Iterator, Sequence

from packaging.version import InvalidVersion, Version

from rldoctor.plugin import Context, Evidence, Finding, Severity, frameworks, installable, listing, to_paste
from rldoctor.plugin.bugs import Bug, Effect
from rldoctor.plugin.machine import Snapshot

from ..bugs import stacks_of
from .baseline import Baseline
from .differences import Difference, differences, told

# After the frameworks, those whose releases most often change how a job runs, in that order.
_STACK = (
    *("transformers", "torch", "flash-attn", "peft", "deepspeed", "accelerate", "megatron-core", "transformer-engine"),
    *("flashinfer-python", "triton", "liger-kernel", "tensordict", "tokenizers", "datasets", "numpy", "uvloop"),
)


class PackageChanges:
    def __init__(self, context: Context, baseline: Baseline, now: Snapshot) -> None:
        self._pip = [context.job.python, "-m", "pip"]
        self._baseline, self._now = baseline, now
        self._then: dict[str, str] = baseline.snapshot.get("packages", {})
        self.comparable = bool(self._then) and "packages" in now
        installed = now.get("packages", {})
        if not baseline.is_whole:  # it lists some packages only, and each by the name that it is imported under
            installed = {name: one.version_text for name in self._then if (one := context.python.package(name))}
        self._changed = differences(self._then, installed) if self.comparable else []
        self._stacks = stacks_of(context)
        self._main = [*(framework.distribution for framework in frameworks().values()), *_STACK]
        self._risky = {one for stack in self._stacks for bug in stack.bugs() for one in self._entered(bug)}

    def bugs(self) -> list[Finding]:
        """Report the bugs that the job meets now, and that the baseline's releases or settings were free of."""
        met = {match.bug.id: match.bug for stack in self._stacks for match in stack.matches() if match.met}
        ordered = sorted(met.values(), key=lambda bug: (not bug.certain, list(Effect).index(bug.effect)))
        before = self._baseline.bugs
        return [self._of_bug(bug) for bug in ordered if self._entered(bug) or not (before is None or bug.id in before)]

    def _entered(self, bug: Bug) -> list[Difference]:
        """The changes that brought a package into the bug's range."""
        return [
            one
            for span in bug.affects
            for one in self._changed
            if _project(one) == span.package and not span.holds(_version(one.then))
        ]

    def _of_bug(self, bug: Bug) -> Finding:
        entered = self._entered(bug)
        message = f"{listing(entered) or 'A change to the job'} brought in the known bug {bug.id}: {bug.title}."
        fix = "To go back:" + to_paste(*self._undo(entered)) if entered else f"See `rldoctor describe {bug.id}`."
        return Finding(
            "known-bug", Severity.INFO, message, [Evidence(bug.report), *(Evidence(str(x)) for x in entered)], fix
        )

    def of_stack(self) -> list[Finding]:
        """The interpreter, the frameworks and what they stand on. Any that entered a known bug's range come first."""
        main = sorted(filter(self._is_main, self._changed), key=lambda one: (one not in self._risky, self._rank(one)))
        then, now = self._baseline.snapshot.get("python"), self._now.get("python")
        python = [Difference("Python", then, now)] if then and now and then != now else []
        return told("Packages", [*main, *python], self._undo(main)) + self._of_checkouts()

    def of_others(self) -> list[Finding]:
        others = [one for one in self._changed if not self._is_main(one)]
        return told("Other packages", others, self._undo(others))

    def _is_main(self, change: Difference) -> bool:
        return change in self._risky or self._rank(change) < len(self._main)

    def _rank(self, change: Difference) -> int:
        name = _project(change)
        if name.startswith("nvidia-nccl"):
            return len(self._main) - 1
        return self._main.index(name) if name in self._main else len(self._main)

    def _of_checkouts(self) -> list[Finding]:
        then, now = self._baseline.snapshot.get("checkouts", {}), self._now.get("checkouts", {})
        if not (self.comparable and self._baseline.is_whole):
            return []
        commits = ({name: source.get("commit", "")[:12] for name, source in one.items()} for one in (then, now))
        moved = differences(*commits)
        commands = [
            shlex.join(["git", "-C", now[one.name]["folder"], "checkout", "--detach", one.then])
            for one in moved
            if one.then and one.then.isalnum() and "folder" in now.get(one.name, {})
        ]
        return told("Commits of checkouts", moved, commands)

    def _undo(self, changes: Sequence[Difference]) -> Iterator[str]:
        """A checkout goes back with git. A name or version that makes no sense is not handed to pip."""
        checkouts = {**self._baseline.snapshot.get("checkouts", {}), **self._now.get("checkouts", {})}
        changes = [one for one in changes if one.name[:1].isalnum() and one.name not in checkouts]
        if pins := [f"{one.name}=={one.then}" for one in changes if _version(one.then)]:
            yield shlex.join([*self._pip, "install", *map(installable, pins)])
        if added := [one.name for one in changes if one.then is None]:
            yield shlex.join([*self._pip, "uninstall", *added])


def _project(change: Difference) -> str:
    return change.name.removesuffix("-cpu")


def _version(text: str | None) -> Version | None:
    try:
        return Version(str(text).partition("+")[0])
    except InvalidVersion:
        return None
