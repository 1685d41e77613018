"""The parser finds a tool call, but spoils its arguments."""

import re
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from benchmarks.incidents import parts as p
from benchmarks.incidents.exchange import Exchange, Fault, dumped, incident, parsed
from pytest_eai.records.values import CHARS_PER_TOKEN, JsonObject

DELTA_CHARS = 5 * CHARS_PER_TOKEN  # of a stream that is sent five tokens at a time


def without_angled_values(text: str) -> str:
    values = parsed(text)
    if not isinstance(values, dict):
        return text
    return dumped({key: value for key, value in values.items() if "<" not in dumped(value)})


def zero_after_point(text: str) -> str:
    """Strings are matched too, so that the digits inside them are passed over."""
    return re.sub(
        r'"(?:\\.|[^"\\])*"?|(?<=\d)(\.)(?=[1-9])', lambda m: ".0" if m[1] else m[0], text
    )


def spells_values(spell: Callable[[Any, JsonObject], str]) -> Fault:
    """`spell` gets each argument and its schema, and gives its text, which need not be JSON."""

    def fault(x: Exchange) -> None:
        for call in x.reply.calls:
            if isinstance(values := parsed(call.arguments), dict):
                schemas = x.parameters(call)
                pairs = (f"{dumped(k)}: {spell(v, schemas.get(k, {}))}" for k, v in values.items())
                if (text := "{" + ", ".join(pairs) + "}") != dumped(values):
                    call.arguments = text

    return fault


def overruns_value(value: Any, schema: JsonObject) -> str:
    text = dumped(value)
    if isinstance(value, str) and value and schema.get("type") != "string":
        return text[1:-1] + text[-2:] if "string" in p.types_of(schema) else text
    # The report's lists are doubled at the end only where the model's spacing is not Python's.
    return text + text[-1] if isinstance(value, list) and len(value) > 1 else text


def closes_string_early(x: Exchange) -> None:
    for call in x.reply.calls:
        values = parsed(call.arguments)
        if not isinstance(values, dict):
            continue
        items = list(values.items())
        after_number = (b for a, b in pairwise(items) if type(a[1]) in (int, float))
        if key := next((k for k, v in after_number if isinstance(v, str) and v), None):
            whole, opening = dumped(values), f'{dumped(key)}: "'
            call.arguments = whole.replace(opening, opening + '"', 1).rstrip('"}') + whole


def loses_object_start(value: Any, _: JsonObject) -> str:
    if not isinstance(value, dict):
        return dumped(value)
    return dumped(value)[2:] if value else "null"


def first_value_swallows_rest(x: Exchange) -> None:
    for call in x.reply.calls:
        values = parsed(call.arguments)
        if not isinstance(values, dict) or len(values) < 2:
            continue
        (name, text), *rest = values.items()
        if isinstance(text, str):
            for key, value in rest:
                text += f"</arg_value><arg_key>{key}</arg_key>\n<arg_value>"
                text += value if isinstance(value, str) else dumped(value)
            call.arguments = dumped({name: text})


def sends_argument_objects(x: Exchange) -> None:
    def decoded(bodies: list[JsonObject]) -> list[JsonObject]:
        for call in bodies[0]["choices"][0]["message"].get("tool_calls", ()):
            if isinstance(values := parsed(call["function"]["arguments"]), dict):
                call["function"]["arguments"] = values
        return bodies

    x.reframe = decoded
    x.restream = lambda deltas: deltas  # so that the proxy counts this reply as changed


def loses_short_arguments(x: Exchange) -> None:
    """They are lost if they fit into what is left of the delta in which they begin."""
    for call in x.reply.calls:
        if parsed(call.arguments) and len(call.arguments) <= x.chance.randint(1, DELTA_CHARS):
            call.arguments = ""


def keeps_tail(value: Any, _: JsonObject) -> Any:
    if not isinstance(value, list | dict) or len(text := dumped(value)) < 200:
        return value
    return text[len(text) // 2 :]


def without_first(arguments: str) -> str:
    values = list(p.values_of(arguments).items())
    return dumped(dict(values[1:])) if values else arguments


def guessed(text: str) -> Any:
    if re.fullmatch(r"[+-]?[0-9]{1,18}", text):
        return int(text)
    if re.fullmatch(r"[+-]?[0-9]{1,18}(\.[0-9]+)?([eE][+-]?[0-9]{1,2})?", text):
        return float(text)
    truths = dict.fromkeys(("true", "yes", "on"), True) | dict.fromkeys(
        ("false", "no", "off"), False
    )
    return truths.get(text.lower(), text)


def misses_opening_mark(x: Exchange) -> None:
    for call in x.reply.calls:
        values = p.values_of(call.arguments)
        key = next((key for key, value in values.items() if isinstance(value, str)), None)
        if key is not None and x.chance.random() < 0.2:
            marked = dumped(values | {key: values[key] + p.STRING_MARK})
            call.arguments = "" if p.streamed(x) else marked


def quotes_branch(value: Any, schema: JsonObject) -> Any:
    branches = [*schema.get("anyOf", ()), *schema.get("oneOf", ())]
    listed = any(
        isinstance(branch, dict) and value in (branch.get("const"), *branch.get("enum", ()))
        for branch in branches
    )
    return f'"{value}"' if isinstance(value, str) and listed else value


def empties_nested_calls(x: Exchange) -> None:
    for call in x.reply.calls:
        lists = (value for value in p.values_of(call.arguments).values() if isinstance(value, list))
        nested = any(isinstance(item, dict) for items in lists for item in items)
        if nested and x.chance.random() < 0.1:
            call.arguments = "{}"


INCIDENTS = (
    incident(
        "none-becomes-null",
        "tool-arguments",
        "The strings `none`, `nil` and `null` become null. vllm-project/vllm#39567",
        p.rewrites_strings(lambda s: None if s.lower() in ("null", "none", "nil") else s),
        part="parser",
    ),
    incident(
        "less-than-loses-argument",
        "tool-arguments",
        "An argument that holds a `<` is left out of its call. sgl-project/sglang#31547",
        p.rewrites_arguments(without_angled_values),
        part="parser",
    ),
    incident(
        "boolean-stays-digit",
        "tool-arguments structured-output",
        "A boolean that the model writes as 1 or 0 stays a number. vllm-project/vllm#46237",
        p.rewrites_values(lambda value, _: int(value) if isinstance(value, bool) else value),
        only=p.rate(0.25),
        part="parser",
    ),
    incident(
        "decimal-gains-zero",
        "tool-arguments",
        "In a streamed call, a decimal gains a zero after its point. vllm-project/vllm#42047",
        p.rewrites_arguments(zero_after_point),
        only=p.streamed,
        part="parser",
    ),
    incident(
        "no-arguments-no-braces",
        "tool-arguments",
        "A streamed call with no parameters gets an empty string. NVIDIA/TensorRT-LLM#19227",
        p.rewrites_arguments(lambda text: "" if text == "{}" else text),
        only=p.streamed,
        part="parser",
    ),
    incident(
        "streamed-value-overruns",
        "tool-arguments",
        "Streamed, a nullable string loses its first quote and a list closes twice. "
        "vllm-project/vllm#40197",
        spells_values(overruns_value),
        only=p.streamed,
        part="parser",
    ),
    incident(
        "string-closed-early",
        "tool-arguments",
        "Streamed, a string after a number is closed early, and the arguments come again. "
        "vllm-project/vllm#10395",
        closes_string_early,
        only=p.streamed,
        part="parser",
    ),
    incident(
        "nested-object-start-lost",
        "tool-arguments",
        "Streamed, an object argument lacks its start, and an empty one is null. "
        "vllm-project/vllm#21046",
        spells_values(loses_object_start),
        only=p.streamed,
        part="parser",
    ),
    incident(
        "first-value-swallows-rest",
        "tool-arguments tool-markup token-leak",
        "A call's first string holds all later arguments, as markup. ggml-org/llama.cpp#26608",
        first_value_swallows_rest,
        part="parser",
    ),
    incident(
        "arguments-as-object",
        "tool-arguments errors",
        "A whole reply gives `arguments` as an object, not as text. ggml-org/llama.cpp#20198",
        sends_argument_objects,
        only=p.both(p.unless(p.streamed), p.calls),
        part="parser",
    ),
    incident(
        "missing-tag-empties-call",
        "tool-arguments",
        "Under load, a value now and then lacks its opening tag, and the arguments become `{}`. "
        "vllm-project/vllm#49248",
        p.rewrites_arguments(lambda _: "{}", slice(1)),
        only=p.both(p.in_flight(4), p.rate(0.05)),
        part="parser",
    ),
    incident(
        "short-arguments-lost",
        "tool-arguments",
        "Arguments that begin and end in one delta of a coarse stream arrive empty. "
        "vllm-project/vllm#48852",
        loses_short_arguments,
        only=p.streamed,
        part="parser",
    ),
    incident(
        "reopened-tag-keeps-tail",
        "tool-arguments",
        "When the model opens a tag again inside a long list or object, only the tail is kept. "
        "sgl-project/sglang#39836",
        p.rewrites_values(keeps_tail),
        only=p.rate(0.1),
        part="parser",
    ),
    incident(
        "positional-argument-lost",
        "tool-arguments",
        "A first argument that the model writes without its name is left out. "
        "sgl-project/sglang#34237",
        p.rewrites_arguments(without_first),
        only=p.rate(0.1),
        part="parser",
    ),
    incident(
        "types-guessed",
        "tool-arguments",
        "Types are guessed with no schema, so `02134`, `1e5` and `yes` do not stay strings. "
        "lablup/mlxcel#1336",
        p.rewrites_strings(guessed),
        part="parser",
    ),
    incident(
        "final-flush-doubles-arguments",
        "tool-arguments",
        "If a stream's last chunk completes the arguments, they come twice. "
        "vllm-project/vllm#51697",
        p.rewrites_arguments(lambda text: text * 2, slice(-1, None)),
        only=p.both(p.streamed, p.rate(0.3)),
        part="parser",
    ),
    incident(
        "arguments-as-python",
        "tool-arguments",
        "Arguments are printed as a Python dict, with single quotes. "
        "cubist38/mlx-openai-server#124",
        p.rewrites_arguments(lambda text: repr(values) if (values := p.values_of(text)) else text),
        part="parser",
    ),
    incident(
        "lone-string-mark",
        "tool-arguments tool-markup token-leak",
        "When sampling, one call in five keeps a string's end mark, or streams no arguments. "
        "sgl-project/sglang#39240",
        misses_opening_mark,
        only=p.sampled,
        part="parser",
    ),
    incident(
        "union-literal-quoted",
        "tool-arguments",
        "A string chosen from a union of constants keeps its quote marks. ggml-org/llama.cpp#22240",
        p.rewrites_values(quotes_branch),
        part="parser",
    ),
    incident(
        "nested-edits-emptied",
        "tool-arguments",
        "One call in ten with a list of objects arrives with `{}` as its arguments. "
        "youssofal/MTPLX#189",
        empties_nested_calls,
        part="parser",
    ),
)
