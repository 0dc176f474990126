"""Runs jobs, and rldoctor beside them, each on a node that has the scenario's fault."""

import contextlib
import shlex
import shutil
import sys
from collections.abc import Iterator, Sequence

from tests.rigs import namespaces, slurm

from .metrics import trained_in_vain
from .records import JobRun, Store
from .sandbox import LabError, Outcome, Sandbox, sandbox
from .scenario import LOG, SCRIPT, Scenario

RLDOCTOR = (sys.executable, "-m", "rldoctor")
_RUN = f"bash {SCRIPT}"
# `sbatch --wait` would notice the end up to half a minute late.
_SUBMIT = f"""
job=$(sbatch --parsable --output={LOG} --open-mode=append {SCRIPT}) || exit
while [ "$(squeue -h -j "$job")" ]; do sleep 1; done
scontrol show job "$job" | grep -q JobState=COMPLETED
"""


class Bench(contextlib.ExitStack):
    """A shared server starts when it is first needed, and stops when the bench is closed."""

    def __init__(self, store: Store) -> None:
        super().__init__()
        self.store = store
        self._nodes_with_server: dict[Scenario, Sequence[str]] = {}

    def job(self, scenario: Scenario) -> JobRun:
        """A scenario that the store already knows is not run again."""
        with self.store.lock(scenario):
            return self.store.job(scenario) or self.store.save_job(scenario, self._run(scenario))

    def _run(self, scenario: Scenario) -> JobRun:
        with self._started(scenario, _SUBMIT if scenario.uses_slurm else _RUN) as box:
            outcome, seconds = box.wait(scenario.patience, until_ready=scenario.serves)
            shutil.copyfile(box.log, self.store.log(scenario))
        if outcome == Outcome.PASSED and trained_in_vain(self.store.log(scenario).read_text(errors="replace")):
            outcome = Outcome.SPOILT
        return JobRun(outcome, seconds, str(self.store.log(scenario)))

    def doctor(self, scenario: Scenario, *arguments: str) -> tuple[str, float]:
        """The output of rldoctor, called where the job would start, and the seconds that it took."""
        with self._started(scenario, f"{shlex.join([*RLDOCTOR, *arguments, '--script', SCRIPT])} >answer") as box:
            _, seconds = box.wait()
            if answer := (box.folder / "answer").read_text():
                return answer, seconds
            raise LabError(f"rldoctor {arguments[0]} printed nothing: {box.log.read_text().strip()}")

    @contextlib.contextmanager
    def _started(self, scenario: Scenario, command: str) -> Iterator[Sandbox]:
        with contextlib.ExitStack() as stack:
            if scenario.server:
                node = self._node_with(scenario.server)
            else:
                node = stack.enter_context(slurm.slurm(1) if scenario.uses_slurm else namespaces.machine()).prefix
            yield stack.enter_context(sandbox(scenario, command, node, self.store.cache))

    def _node_with(self, server: Scenario) -> Sequence[str]:
        if server not in self._nodes_with_server:
            node = self.enter_context(namespaces.machine()).prefix
            box = self.enter_context(sandbox(server, _RUN, node, self.store.cache))
            if box.wait(until_ready=True)[0] != Outcome.PASSED:
                raise LabError(f"the shared server did not start: {box.log.read_text(errors='replace')[-2000:]}")
            self._nodes_with_server[server] = node
        return self._nodes_with_server[server]
