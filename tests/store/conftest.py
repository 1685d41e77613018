from contextlib import closing

import pytest

from pytest_eai.store.store import Store


@pytest.fixture
def folder(tmp_path):
    return tmp_path / ".eai"


@pytest.fixture
def store(folder):
    with closing(Store(folder)) as opened:
        yield opened
