"""A finding's test fails where the fault is, and passes on a sound endpoint."""

from contextlib import closing

import pytest

from benchmarks.incidents import parts as p
from benchmarks.incidents.exchange import when
from benchmarks.incidents.faults import images
from benchmarks.incidents.proxy import Clock, Proxy
from benchmarks.incidents.scanning import _serve
from benchmarks.incidents.sound import sound
from pytest_eai.cli.main import main
from pytest_eai.dispatch.background import BackgroundLoop
from pytest_eai.simulator.deployment import Deployment

slow = pytest.mark.slow
leak = p.rewrites_content(lambda text: f"{text}<|im_end|>")
leaks_beside_null = when(lambda x: x.sent.get("stop", "") is None, leak)
no_system = p.loses(lambda x: [m for m in x.messages if m["role"] == "system"])


@pytest.mark.parametrize(
    ("probe", "fault"),
    [
        ("response-format", p.drops("response_format")),
        pytest.param("dictated-calls", p.rewrites_strings(str.strip), marks=slow),
        pytest.param("copied-text", leak, marks=slow),
        pytest.param("copied-text", when(lambda x: len(x.earlier) % 3 == 0, leak), marks=slow),
        pytest.param("request-parts", no_system, marks=slow),
        pytest.param("tool-choice", p.drops("tool_choice"), marks=slow),
        pytest.param("/stop]", p.drops("stop"), marks=slow),
        pytest.param("low-output-limit", p.drops("max_tokens"), marks=slow),
        pytest.param("equivalent-requests", leaks_beside_null, marks=slow),
        pytest.param("one-image", images.drops_images, marks=slow),
    ],
)
@pytest.mark.slow
def test_it_tells_the_faulty_endpoint_from_a_sound_one(project, capsys, probe, fault):
    fails, status = (0, "warned") if fault is leaks_beside_null else (1, "failed")
    model = Deployment(reasoning_tokens=20)
    proxies = {n: Proxy(f, Clock(), model, n) for n, f in {"faulty": fault, "sound": sound}.items()}
    with closing(BackgroundLoop()) as background:
        server = background.submit(_serve(proxies, [])).result()
        try:
            url = f"http://127.0.0.1:{server.addresses[0][1]}"
            project.entries = {name: {"base_url": f"{url}/{name}/v1"} for name in proxies}
            project.top, project.model = (
                {},
                {"profile": "glm-5.3-flash" if "image" in probe else "glm-5.2"},
            )
            project.configure()
            assert project.run("--eai-scan", "--eai-endpoint=faulty", "-k", probe).ret == fails
            findings = (
                f for each in project.endpoint("faulty")["probes"] for f in each["findings"]
            )
            failed = next(each["id"] for each in findings if each["status"] == status)
            capsys.readouterr()
            assert main(["show", f"--as-test={failed}"]) == 0
            (project.path / "test_it.py").write_text(capsys.readouterr().out, encoding="utf-8")
            project.run("test_it.py", "--eai-scan", "--deselect=eai::")
        finally:
            background.submit(server.cleanup()).result()
    assert [project.endpoint(name)["gate"] for name in proxies] == ["fail", "pass"]
