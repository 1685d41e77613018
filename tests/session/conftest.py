import pytest

from tests.session.harness import Project, isolate


@pytest.fixture
def project(pytester, monkeypatch):
    isolate(monkeypatch)
    project = Project(pytester)
    with project.cleanup:
        yield project
