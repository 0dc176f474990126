import os

import pytest

from rldoctor.children.workspace import Workspace
from rldoctor.core.deadline import Deadline
from rldoctor.host import Host
from tests.inputs.projects import Project, stand_in_python
from tests.rigs.doctor import job_python


@pytest.fixture(scope="package")
def shared(tmp_path_factory):
    """Each interpreter is asked for its packages once."""
    with Workspace() as workspace:
        host = Host(dict(os.environ), workspace, Deadline.after(7200))
        yield stand_in_python(tmp_path_factory.mktemp("python")), workspace, host.interpreter


@pytest.fixture
def project(shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Project(*shared)


@pytest.fixture
def real(project):
    """The same project, for real TRL, transformers and datasets."""
    project.python = job_python()
    return project
