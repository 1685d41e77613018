from pytest_eai.records.settings import Settings
from pytest_eai.wire.client import Client
from tests.wire.server import chunk, error, serve, stream, text

HEADERS = {
    "X-Request-Id": "req-7",
    "Target-Pod": "vllm-2",
    "X-Upstream-Addr": "10.0.0.2:8000/?k=sk-a-long-secret",
    "X-Envoy-Upstream-Service-Time": "41",
    "X-Backend-Token": "t",
}
REPLICA = {"target-pod": "vllm-2", "x-upstream-addr": "10.0.0.2:8000/?k=[hidden]"}


async def exchange_with(response):
    with serve(response) as server:
        endpoint = server.endpoint(api_key="sk-a-long-secret", retries=0)
        async with Client(endpoint, Settings()) as client:
            return await client.exchange([{"role": "user", "content": "Hello."}])


async def test_a_reply_keeps_its_ids_and_the_headers_that_name_a_replica():
    chunks = text("9", None, id="c-1", model="m-2"), chunk(finish="stop", system_fingerprint="fp")
    reply = (await exchange_with(stream(*chunks, headers=HEADERS))).reply
    assert (reply.id, reply.request_id) == ("c-1", "req-7")
    assert (reply.model, reply.fingerprint, reply.replica) == ("m-2", "fp", REPLICA)


async def test_the_id_in_the_body_stands_in_for_a_missing_request_id():
    reply = (await exchange_with(stream(text("9", id="c-1")))).reply
    assert (reply.request_id, reply.fingerprint, reply.replica) == ("c-1", None, {})


async def test_a_failure_says_which_replica_failed():
    failure = (await exchange_with(error(500, "CUDA error", HEADERS))).failure
    assert (failure.request_id, failure.replica) == ("req-7", REPLICA)
