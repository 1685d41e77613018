"""The Completions route, as far as scoring a text needs it. Its replies are shaped like vLLM's."""

from pytest_eai.records.values import JsonObject
from pytest_eai.simulator.completion import Refusal
from pytest_eai.simulator.routes.base import Route


class EchoRoute(Route):
    def read(self, body: JsonObject) -> JsonObject:
        if not (body.get("echo") and body.get("logprobs")) or body.get("stream"):
            raise Refusal(400, "This route only scores a text: send echo and logprobs, unstreamed.")
        return body | {"messages": [{"role": "user", "content": body["prompt"] + ""}]}

    def whole(self, completion: JsonObject) -> JsonObject:
        chat = completion["choices"][0]
        choice = {"index": 0, "text": chat["message"]["content"], "finish_reason": "length"}
        if chat["logprobs"]:
            entries = chat["logprobs"]["content"]
            choice["logprobs"] = {
                "tokens": [entry["token"] for entry in entries],
                "token_logprobs": [None, *(entry["logprob"] for entry in entries[1:])],
            }
        if usage := completion.get("usage"):
            read = usage["completion_tokens"] - 1
            completion["usage"] = {"prompt_tokens": read, "completion_tokens": 1}
        return completion | {"object": "text_completion", "choices": [choice]}
