"""An answer in each family's own markup, up to the token that ends the turn."""

import json
from collections.abc import Callable

from pytest_eai.kinds.base import Rehearsal
from pytest_eai.records.values import JsonObject


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _bare(value: object) -> str:
    return value if isinstance(value, str) else _json(value)


def _glm(answer: Rehearsal) -> str:
    def call(name: str, arguments: JsonObject) -> str:
        pairs = (
            f"<arg_key>{key}</arg_key><arg_value>{_bare(value)}</arg_value>"
            for key, value in arguments.items()
        )
        return f"<tool_call>{name}{''.join(pairs)}</tool_call>"

    return answer.content + "".join(call(*each) for each in answer.calls)


def _qwen(answer: Rehearsal) -> str:
    def call(name: str, arguments: JsonObject) -> str:
        pairs = (
            f"<parameter={key}>\n{_bare(value)}\n</parameter>\n" for key, value in arguments.items()
        )
        return f"<tool_call>\n<function={name}>\n{''.join(pairs)}</function>\n</tool_call>"

    calls = "\n".join(call(*each) for each in answer.calls)
    return "\n\n".join(filter(None, (answer.content, calls)))


def _deepseek(answer: Rehearsal) -> str:
    def tag(name: str, attributes: str, body: str) -> str:
        return f"<｜DSML｜{name}{attributes}>{body}</｜DSML｜{name}>"

    def call(name: str, arguments: JsonObject) -> str:
        pairs = (
            tag("parameter", f' name="{key}" string="{_json(type(value) is str)}"', _bare(value))
            for key, value in arguments.items()
        )
        return tag("invoke", f' name="{name}"', "\n" + "\n".join(pairs) + "\n")

    if not answer.calls:
        return answer.content
    calls = "\n".join(call(*each) for each in answer.calls)
    return answer.content + "\n\n" + tag("tool_calls", "", f"\n{calls}\n")


def _harmony(answer: Rehearsal) -> str:
    if not answer.calls:
        return f"<|channel|>final<|message|>{answer.content}"
    name, arguments = answer.calls[0]  # a call ends the turn
    call = f"<|channel|>commentary to=functions.{name} <|constrain|>json<|message|>"
    preamble = f"<|channel|>commentary<|message|>{answer.content}<|end|><|start|>assistant"
    return (preamble if answer.content else "") + call + _json(arguments)


WRITERS: dict[str, Callable[[Rehearsal], str]] = {
    "glm-5.2": _glm,
    "gpt-oss-120b": _harmony,
    "deepseek-v4-pro": _deepseek,
    "qwen3.6": _qwen,
}
