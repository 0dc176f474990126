"""Build the Job from a script or a command, which is read and never run."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

from packaging.version import Version

from ..core.frameworks import frameworks
from ..core.textfile import readable_twice
from ..host.interpreter import Interpreter, Lock
from .command import Launch
from .files import shown
from .jobfiles import JobFile, read_job_file
from .launchers import launches
from .manual import default_python
from .model import Job, Process, Role
from .pieces import with_holes
from .reading.base import Installed, launched
from .reading.project import rival_copy
from .shell import Script, read_command, read_script
from .shell.findings import too_much_work
from .values import Environment
from .wiring import connected

MOST_PROGRAMS = 100
_REMOTE_SHELLS = ("ssh", "sshpass", "pdsh", "pssh", "mpirun", "mpiexec")
_ONLY_PRINTS = ("--help", "-h", "--cfg")  # the last is Hydra's


def read_job(
    *,
    command: Sequence[str],
    script: str | None,
    python: str | None,
    env: Environment,
    cwd: str,
    interpreter: Callable[[str], Interpreter],
) -> Job:
    """Read a command, a script or a job file into a Job. Raises InputError."""
    job_file, parsed = _parse(command, script, env, cwd)
    fallback = python or default_python(env)

    @cache
    def packages(executable: str | None) -> Installed:
        return Installed(lambda: interpreter(executable) if executable else None)

    @cache
    def locked(lock: Lock) -> Installed:
        return Installed(lambda: lock.interpreter)

    def recognise(launch: Launch) -> Process:
        if python or launch.container:  # the user's word on the interpreter stands above a lock file
            launch = replace(launch, lock=None)
        if lock := launch.lock:
            return _recognise(launch, locked(lock))
        installed = packages(None if launch.has_own_packages else python or launch.python or fallback)
        return _unless_another_copy_runs(_recognise(launch, installed), launch, cwd)

    def read(executable: str) -> Job:
        own = replace(parsed, findings=list(parsed.findings))

        def installed(package: str) -> Version | None:
            return interpreter(executable).version(package)

        # A job file's packages are out of sight, unless the user names a Python that has the same.
        started = job_file.launches(own.findings, installed, not python) if job_file else launches(own, installed)
        processes = [recognise(launch) for launch in _first(started, own)]
        job = replace(_job(processes, fallback), elsewhere=job_file.kind if job_file else "")
        return replace(job, python=python or job.python, findings=tuple(own.findings))

    # The launchers' own releases matter too, and only the launches say which Python holds them.
    job = read(fallback)
    return job if job.python == fallback else read(job.python)


def _parse(command: Sequence[str], script: str | None, env: Environment, cwd: str) -> tuple[JobFile | None, Script]:
    if not script:
        return None, read_command(command, env, cwd)
    with readable_twice(script) as path:
        job_file = read_job_file(path, cwd)
        return job_file, Script([]) if job_file else read_script(path, env, cwd)


def _first(started: list[Launch], script: Script) -> list[Launch]:
    """A sweep may start thousands of programs, and the rules compare every pair."""
    commands = {name for framework in frameworks().values() for name in framework.programs}
    programs = [launch for launch in started if launch.launchers or launch.target.basename in commands]
    if len(programs) <= MOST_PROGRAMS:
        return started
    last = programs[MOST_PROGRAMS]
    script.findings.append(too_much_work(last.target.file or "the command"))
    return started[: next(index for index, launch in enumerate(started) if launch is last)]


def _recognise(launch: Launch, installed: Installed) -> Process:
    only_prints = any(word.text.partition("=")[0] in _ONLY_PRINTS for word in launch.arguments)
    readers = (framework.part("reader") for framework in frameworks().values() if not only_prints)
    read = (reader.read(launch, installed) for reader in readers if reader)
    name = launch.target.basename or "a program"
    return next((process for process in read if process), None) or launched(launch, name, Role.OTHER)


def _unless_another_copy_runs(process: Process, launch: Launch, project: str) -> Process:
    """Leave the settings unjudged where they were read against a copy of the framework that may be the wrong one."""
    framework, settings = frameworks().get(process.framework or ""), process.settings
    copy = framework and settings and rival_copy(launch, framework.module, settings.release.folder, project)
    if not (copy and settings):
        return process
    why = f"it imports from a folder that is not on this machine, and so may run the copy in {shown(copy)}"
    return replace(process, unread=why, settings=replace(settings, unread=why, refusals=(), own_defaults=why))


def _job(everything: list[Process], fallback: str) -> Job:
    """Put the processes together as a Job.

    Of the programs that no framework knows, it keeps those that a launcher gives ranks or ports.
    """
    others = [process for process in everything if process.role is Role.OTHER]
    scripts = [process for process in others if process.program and process.program.kind != "program"]
    recognised = any(process.framework for process in everything) or (len(everything) > len(others) and not scripts)
    kept = [process for process in everything if process.role is not Role.OTHER or process.ports or process.calls]
    if not recognised and not any(process.role is Role.OTHER for process in kept):
        kept += (scripts or others)[-1:]
    roles = [Role.TRAINER, Role.SERVER, Role.OTHER, Role.RAY]
    main = min(kept, key=lambda process: roles.index(process.role)).program if kept else None
    words = (word for process in others if process.program for word in process.program.arguments)
    remote = (one.program for one in others if one.program and one.program.target.basename in _REMOTE_SHELLS)
    sent = (with_holes(word.as_text()) for program in remote for word in program.arguments)
    return Job(
        tuple(connected(kept)),
        (main and main.python) or fallback,
        recognised,
        container=main.container if main else None,
        other_ports=frozenset(number for process in others for number in _numbers_of_background(process)),
        handles_ray_token=any(re.search("auth.token", word.text) for word in words),
        adds_ray_nodes=bool(re.search(r"\bray start\b", " ".join(sent))),
    )


def _numbers_of_background(process: Process) -> list[int]:
    if not (process.program and process.program.lifetime.in_background):
        return []
    return [int(digits) for word in process.program.arguments for digits in re.findall(r"\b\d{2,5}\b", word.text)]
