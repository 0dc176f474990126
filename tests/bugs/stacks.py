"""Run one check in this process, on a script and on packages that are metadata unless a test gives them source."""

import tempfile
from pathlib import Path
from types import SimpleNamespace

from rldoctor.core.options import Options
from rldoctor.host.interpreter import Interpreter
from rldoctor.job.reader import read_job
from rldoctor.plugin import Context, Level
from rldoctor_checks.bugs import check

PROJECT = Path(__file__).with_name("project")


class Stack:
    """A job's Python, in a folder of its own."""

    def __init__(self, folder, versions):
        self.folder = Path(tempfile.mkdtemp(dir=folder))
        versions = dict(versions)
        self._python = tuple(map(int, versions.pop("python", "3.12").split(".")))
        for name, version in versions.items():
            self.write(f"{name.replace('-', '_')}-{version}.dist-info/METADATA", f"Name: {name}\nVersion: {version}\n")

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def context(self, script, cwd=PROJECT, **options):
        python = Interpreter("python", self._python, (str(self.folder),))
        path = str(self.write("job.sh", script))
        job = read_job(command=(), script=path, python="python", env={}, cwd=str(cwd), interpreter=lambda _: python)
        host = SimpleNamespace(interpreter=lambda _: python, environ={})
        return Context(job, host, Options(script=path, level=Level.STATIC, **options), None, None)

    def bugs(self, script, **options):
        return check.run(self.context(script, **options))
