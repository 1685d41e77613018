"""The file that --junitxml really writes, after a run against the simulator."""

from pathlib import Path

import pytest
import xmlschema

from pytest_eai.simulator.deployment import Deployment
from tests.session.harness import LOSSY, Project, isolate, properties


@pytest.fixture
def project(pytester, monkeypatch):
    isolate(monkeypatch)
    project = Project(pytester)
    with project.cleanup:
        project.serve(broken=LOSSY, locked=Deployment(api_key="another"))
        project.configure(broken={"note": "<b>\x1b[2J]]>\uffff"})
        yield project


def test_only_verdicts_fail_and_a_failure_tells_its_story(project):
    assert project.run().ret == 1
    cases = project.cases()
    assert [name for name in cases if cases[name].findall("failure")] == ["verdict[broken]"]
    assert [name for name in cases if cases[name].findall("error")] == ["verdict[locked]"]
    story = cases["verdict[broken]"].find("failure").get("message")
    ratio = float(properties(cases["verdict[broken]"])["ratio"])
    assert f"broken (simulated) fails the gate: significantly below, at {ratio:.1%}" in story
    assert r"user: <b>\x1b[2J]]>\uffff" in story


def test_a_strict_file_is_valid_for_jenkins(project):
    assert project.run("--eai-strict-junit").ret == 1
    assert project.cases()["verdict[broken]"].findall("failure")
    xmlschema.validate(project.path / "junit.xml", Path(__file__).with_name("junit.xsd"))
