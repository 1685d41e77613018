"""The context window that a server lists for each of its models."""

import pytest

from pytest_eai.wire.http.listing import listed_models
from tests.wire.server import serve, whole


@pytest.mark.parametrize(
    ("entry", "window"),
    [
        pytest.param({"max_model_len": 8192}, 8192, id="vLLM and SGLang"),
        pytest.param({"meta": {"n_ctx": 2048, "n_ctx_train": 32768}}, 2048, id="llama.cpp"),
        pytest.param({"meta": {"n_ctx_train": 32768}}, None, id="only the model's own"),
        pytest.param({"meta": None}, None, id="still loading"),
        pytest.param({"max_model_len": "8k", "meta": {"n_ctx": 0}}, None, id="no count"),
    ],
)
async def test_the_listed_window_is_the_one_that_the_server_runs_with(entry, window):
    with serve(whole({"data": [{"id": "m", **entry}]})) as server:
        assert await listed_models(server.endpoint()) == {"m": window}
