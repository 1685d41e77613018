"""The file that --junitxml really writes, after a run against the simulator."""

from pathlib import Path
from xml.etree import ElementTree

import xmlschema

from pytest_eai.simulator.deployment import Deployment
from tests.session.harness import LOSSY, Project, isolate, properties


def test_only_verdicts_fail_and_all_but_the_properties_is_in_the_schema(pytester, monkeypatch):
    isolate(monkeypatch)
    project = Project(pytester)
    with project.cleanup:
        project.serve(broken=LOSSY, locked=Deployment(api_key="another"))
        project.configure(broken={"note": "<b>\x1b[2J]]>\uffff"})
        assert project.run().ret == 1

    cases = project.cases()
    assert [name for name in cases if cases[name].findall("failure")] == ["verdict[broken]"]
    assert [name for name in cases if cases[name].findall("error")] == ["verdict[locked]"]
    story = cases["verdict[broken]"].find("failure").get("message")
    ratio = float(properties(cases["verdict[broken]"])["ratio"])
    assert story.startswith(
        f"broken (simulated) fails the gate: significantly below, at {ratio:.1%}"
    )
    assert r"user: <b>\x1b[2J]]>\uffff" in story

    tree = ElementTree.parse(project.path / "junit.xml")
    for case in tree.iter("testcase"):
        case.remove(case.find("properties"))
    xmlschema.validate(tree, Path(__file__).with_name("junit.xsd"))
