from textwrap import dedent

import pytest

from pytest_eai.config.targets import Selection, read_targets
from pytest_eai.records.errors import UsageError


@pytest.fixture(autouse=True)
def _own_folder_and_keys(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("EAI_API_KEY", "OPENAI_API_KEY", "UNSET"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else dedent(content).encode())
        return path

    return write


@pytest.fixture
def targets(tmp_path, write):
    """The targets of model `m`, with this text as endpoints.yaml."""

    def targets(content=None, model="m", config_file=None, **choices):
        if content is not None:
            write("endpoints.yaml", content)
        return read_targets(Selection(model, config_file, (tmp_path,), **choices))

    return targets


@pytest.fixture
def refusal(targets):
    def refusal(content=None, **choices):
        with pytest.raises(UsageError) as caught:
            targets(content, **choices)
        return str(caught.value)

    return refusal
