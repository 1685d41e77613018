"""The grammar that holds a reply to a schema allows too much, allows too little, or fails."""

import re
from collections import Counter
from typing import Any

from benchmarks.incidents import parts as p
from benchmarks.incidents.exchange import (
    Exchange,
    Fault,
    Trigger,
    dumped,
    incident,
    parsed,
    schemas_in,
    text_of,
)
from pytest_eai.records.values import CHARS_PER_TOKEN, JsonObject

JSON_TYPES = {"object", "array", "string", "number", "integer", "boolean", "null"}


def in_schema_order(x: Exchange, value: Any, schema: JsonObject) -> Any:
    """A model takes keys in the order that it was told them, and the grammar cannot go back."""
    if not isinstance(value, dict):
        return value
    optional = [k for k in schema.get("properties", ()) if k not in schema.get("required", ())]
    wanted, asked = [key for key in value if key in optional], text_of(x.messages[-1])
    told = {key: re.search(rf"\b{re.escape(key)}\b", asked) for key in wanted}
    if all(told.values()):
        wanted.sort(key=lambda key: told[key].start())
    places = [optional.index(key) for key in wanted]
    passed = {key for n, key in enumerate(wanted) if places[n] < max(places[: n + 1])}
    return {key: inner for key, inner in value.items() if key not in passed}


def escapes_punctuation(x: Exchange) -> bool:
    patterns = (schema.get("pattern", "") for schema, _ in schemas_in(x.schema))
    escaped = {sign for pattern in patterns for sign in re.findall(r"\\(\W)", pattern)}
    return bool(escaped - set('^$.*+?()[]{}|\\"'))


def without_escapes(_: Exchange, value: Any, schema: JsonObject) -> Any:
    if isinstance(value, str) and schema.keys() & {"minLength", "maxLength", "pattern"}:
        return re.sub(r"[\n\r]+", " ", value.partition('"')[0].replace("\\", ""))
    return value


def beside(trigger: Trigger) -> Trigger:
    return lambda x: any(map(trigger, x.neighbours))


def one_line_list_emptied(x: Exchange, value: Any, schema: JsonObject) -> Any:
    flat = isinstance(value, list) and not any(isinstance(item, dict | list) for item in value)
    return [] if flat and not schema.get("minItems") and x.chance.random() < 0.5 else value


def blank_unless_string(_: Exchange, value: Any, schema: JsonObject) -> Any:
    choices = schema.get("enum")
    return "" if choices and not any(isinstance(each, str) for each in choices) else value


def no_small_negatives(_: Exchange, value: Any, schema: JsonObject) -> Any:
    spans_zero = schema.get("minimum", 0) < 0 < schema.get("maximum", 0)
    return -1.0 if spans_zero and isinstance(value, float) and -1 < value < 0 else value


def stalls_in_whitespace(x: Exchange) -> None:
    """It would run to the limit. This one stops at 2,000 tokens."""
    if x.reply.content:
        p.says(x, x.reply.content[0] + "\n   " * 2000, ended="length")


def frees_intersections(x: Exchange) -> None:
    for schema, _ in list(schemas_in(x.schema)):
        if len(schema.get("allOf", ())) > 1:
            if schema is x.schema:
                del x.body["response_format"]
                return
            schema.clear()


def listed_keys_only(_: Exchange, value: Any, schema: JsonObject) -> Any:
    if isinstance(value, dict) and "properties" in schema and "additionalProperties" not in schema:
        return {key: inner for key, inner in value.items() if key in schema["properties"]}
    return value


def shapeless_is_empty(_: Exchange, value: Any, schema: JsonObject) -> Any:
    shape = {"properties", "additionalProperties", "patternProperties", "items", "prefixItems"}
    further = schema.keys() - {"type", "title", "description", "default", "examples"}
    if schema.get("type") in ("object", "array") and further and not further & shape:
        return type(value)() if isinstance(value, dict | list) else value
    return value


def pattern_hides_length(x: Exchange) -> None:
    for schema, _ in schemas_in(x.schema):
        if "pattern" in schema:
            schema.pop("maxLength", None)


def enum_as_bytes(_: Exchange, value: Any, schema: JsonObject) -> Any:
    if isinstance(value, str) and "enum" in schema:
        return value.encode(errors="replace").decode("latin-1")
    return value


def raw_tabs(text: str) -> str:
    return re.sub(r"\\.", lambda found: "\t" if found[0] == r"\t" else found[0], text)


def ends_at_foreign_character(x: Exchange) -> None:
    value = parsed(x.reply.content)
    text = x.reply.content if value is None else dumped(value)
    if found := re.search(r"[^\x00-\x7f]", text):
        p.says(x, text[: found.end()])


def skips_keywords(*keys: str) -> Fault:
    def fault(x: Exchange) -> None:
        for schema, _ in schemas_in(x.schema):
            for key in keys:
                schema.pop(key, None)

    return fault


def fenced_json(text: str) -> str:
    return text if parsed(text) is None else f"```json\n{text}\n```"


def free_form_json(x: Exchange) -> bool:
    schema = x.schema
    bare = isinstance(schema, dict) and schema.get("type") == "object"
    return p.has_schema(x) and (schema is None or (bare and "properties" not in schema))


def rival_constants(schema: Any) -> set[str]:
    """The constants in the branches of an `anyOf` that open with the same character."""
    found: set[str] = set()
    for each, _ in schemas_in(schema):
        inner = (s for branch in each.get("anyOf", ()) for s, _ in schemas_in(branch))
        constants = {s["const"] for s in inner if isinstance(s.get("const"), str) and s["const"]}
        openings = Counter(constant[0] for constant in constants)
        found.update(constant for constant in constants if openings[constant[0]] > 1)
    return found


def ends_in_rival_constant(x: Exchange) -> None:
    if (rivals := rival_constants(x.schema)) and (value := parsed(x.reply.content)) is not None:
        text = dumped(value)
        if places := [text.index(dumped(each)) for each in rivals if dumped(each) in text]:
            p.says(x, text[: min(places) + 2])


def never_closes_list(x: Exchange) -> None:
    value = parsed(x.reply.content)
    if not isinstance(value, dict) or not isinstance(x.schema, dict):
        return
    for key, items in value.items():
        schema = x.schema.get("properties", {}).get(key)
        endless = isinstance(schema, dict) and "maxItems" not in schema
        if endless and isinstance(items, list) and items and isinstance(items[0], str):
            text, entry = dumped(value), f"{dumped(key)}: {dumped(items)}"
            head = text[: text.index(entry) + len(entry) - 1]
            p.says(x, (head + f", {dumped(items[-1])}" * 2000)[:8000], ended="length")
            return


def falls_to_whole_bound(_: Exchange, value: Any, schema: JsonObject) -> Any:
    bound = schema.get("exclusiveMinimum", schema.get("minimum"))
    whole = type(bound) in (int, float) and bound >= 0 and bound == int(bound)
    return int(bound) if whole and isinstance(value, float) and 0 < value - bound < 1 else value


def calls_constrained(x: Exchange) -> bool:
    return p.forced(x) or any(function.get("strict") for function in x.functions)


def patterns_a_listed_key(x: Exchange) -> bool:
    return isinstance(x.schema, dict) and any(
        re.search(pattern, key)
        for pattern in x.schema.get("patternProperties") or ()
        for key in x.schema.get("properties") or ()
    )


def format_swallows_reply(x: Exchange) -> None:
    if x.reply.content:
        x.reply.reasoning, x.reply.content = "", ""


def frees_tuple(x: Exchange, value: Any, schema: JsonObject) -> Any:
    """In three of the report's four replies, a number stands where the first string should."""
    if schema.get("prefixItems") and isinstance(value, list) and value and x.chance.random() < 0.75:
        first = x.chance.randrange(10**8) if isinstance(value[0], str) else "hello"
        return [first, *value[1:]]
    return value


def bare_call_stalls(x: Exchange) -> None:
    for call in x.reply.calls:
        if not x.parameters(call):
            tokens = min(x.output_limit or 2000, 2000)
            call.arguments = "{" + " \n\t" * tokens
            x.reply.ended, x.reply.completion_tokens = "length", tokens


def fills_empty_list(_: Exchange, value: Any, schema: JsonObject) -> Any:
    if value != [] or not isinstance(items := schema.get("items"), dict):
        return value
    fillers = {"integer": 0, "number": 0, "boolean": False, "object": {}, "array": []}
    return [(items.get("enum") or [fillers.get(str(items.get("type")), "none")])[0]]


def number_runs_on(x: Exchange) -> None:
    """Strings are matched too, so that the digits inside them are passed over."""
    text = x.reply.content
    for found in re.finditer(r'"(?:\\.|[^"\\])*"?|(\d+)', text):
        if found[1]:
            p.says(x, text[: found.end()] + "0" * 8000, ended="length")
            return


def json_mode(x: Exchange) -> bool:
    return (x.body.get("response_format") or {}).get("type") == "json_object"


def unwraps_object(x: Exchange) -> None:
    if values := list(p.values_of(x.reply.content).values()):
        p.says(x, dumped(values[0] if len(values) == 1 else values))


def spoils_item_key(x: Exchange, value: Any, _: JsonObject) -> Any:
    if not isinstance(value, list) or not value or not isinstance(value[0], dict) or not value[0]:
        return value
    if x.chance.random() >= 0.5:
        return value
    (_, first), *others = value[0].items()
    return [{"!": first, **dict(others)}]


def mistypes_listed_key(x: Exchange, value: Any, schema: JsonObject) -> Any:
    if not isinstance(value, dict) or schema.get("additionalProperties", False) is False:
        return value
    listed = schema.get("properties", {})
    return {
        key: dumped(item)
        if key in listed and isinstance(item, int | float) and x.chance.random() < 0.1
        else item
        for key, item in value.items()
    }


def leaves_trailing_comma(x: Exchange) -> None:
    if parsed(x.reply.content) is None:
        return
    for found in re.finditer(r'"(?:[^"\\]|\\.)*"|\[\s*\]|(\])', x.reply.content):
        if found[1]:
            at = found.start()
            x.reply.content = f"{x.reply.content[:at].rstrip()},{x.reply.content[at:]}"
            return


def keeps_call_bias(x: Exchange) -> None:
    if p.forced(x):
        x.memory["biased"] = True
    elif x.memory.get("biased") and not p.has_schema(x):
        p.loops(x, "<|tool_call>")


def has_json_schema(x: Exchange) -> bool:
    return x.schema is not None


def restarts_json(x: Exchange) -> None:
    """The false start runs to the beginning or the end of the first value."""
    text = x.reply.content
    if found := re.match(r'(\s*\{\s*"[^"]*"\s*:\s*"?)[^",}]*', text):
        x.reply.content = (found[1] if x.chance.random() < 0.25 else found[0]) + text


def opens_without_brace(x: Exchange) -> None:
    """The grammar lets no call through, and the values come out empty."""
    schema = x.schema if isinstance(x.schema, dict) else {}
    keys = schema.get("required") or schema.get("properties") or ()
    p.says(x, dumped(dict.fromkeys(keys, ""))[1:])


def stops_before_value(x: Exchange) -> None:
    if keys := list(re.finditer(r'"\s*:', x.reply.content)):
        p.says(x, x.reply.content[: x.chance.choice(keys).end()])


def with_broken_keys(text: str) -> str:
    def broken(key: re.Match[str]) -> str:
        return f'\n "{key[1][:2]} o"{" " * 9}:{" " * 7}'

    return re.sub(r'(?<=[{,])\s*"([^"\\]+)"\s*:\s*', broken, text)


def never_ends_string(x: Exchange) -> None:
    """The first string takes in the markup that should have closed it, again and again."""
    reply = x.reply
    room = ((x.output_limit or 10**9) - reply.reasoning_tokens) * CHARS_PER_TOKEN
    room = max(min(room, p.RUNAWAY_CHARS), 1)
    for n, call in enumerate(reply.calls):
        for key, value in p.values_of(call.arguments).items():
            if isinstance(value, str):
                again = f"</parameter></function></tool_call><tool_call><function={call.name}>"
                call.arguments = dumped({key: value + again * 200})[:room]
                reply.calls, reply.ended = reply.calls[: n + 1], "length"
                reply.completion_tokens = reply.reasoning_tokens + room // CHARS_PER_TOKEN
                return


def names_unknown_type(x: Exchange) -> bool:
    return any(p.types_of(schema) - JSON_TYPES for schema, _ in schemas_in(x.schema))


def has_broken_regex(x: Exchange) -> bool:
    try:
        re.compile((x.body.get("response_format") or {}).get("regex") or "")
    except re.error:
        return True
    return False


INCIDENTS = (
    incident(
        "optional-key-passed-over",
        "structured-output tool-arguments",
        "Optional keys wanted out of the schema's order are lost. ggml-org/llama.cpp#15216",
        p.constrains(in_schema_order, calls=p.has_tools),
        part="grammar",
    ),
    incident(
        "odd-pattern-frees-reply",
        "structured-output",
        "A pattern with a needless escape turns the whole schema off. ggml-org/llama.cpp#19051",
        p.drops("response_format"),
        only=escapes_punctuation,
        part="grammar",
    ),
    incident(
        "bounded-string-has-no-escapes",
        "structured-output garbled-output tool-arguments",
        "A bounded string has no newlines, and ends at a quote. mlc-ai/xgrammar#800",
        p.constrains(without_escapes, calls=p.forced),
        part="grammar",
    ),
    incident(
        "masked-beside-schema",
        "garbled-output repetition cross-talk",
        "Batched with a request that has a schema, a plain one is all `!`. vllm-project/vllm#22896",
        p.writes_marks,
        only=p.both(p.unless(p.has_schema), beside(p.has_schema)),
        part="grammar",
    ),
    incident(
        "schema-lost-beside-plain",
        "structured-output",
        "A schema is not applied if a plain request is in flight. jundot/omlx#1823",
        p.drops("response_format"),
        only=beside(p.unless(p.has_schema)),
        part="grammar",
    ),
    incident(
        "lists-emptied",
        "structured-output",
        "The grammar refuses a list on one line, so half are empty. sgl-project/sglang#2216",
        p.constrains(one_line_list_emptied, calls=p.forced),
        part="grammar",
    ),
    incident(
        "number-enum-blank",
        "structured-output tool-arguments",
        "An enum of numbers or booleans forces an empty string. kekzl/imp#1564",
        p.constrains(blank_unless_string, calls=p.forced),
        part="grammar",
    ),
    incident(
        "small-negative-refused",
        "structured-output tool-arguments garbled-output",
        "In a range that spans zero, no number can start with `-0.`. mlc-ai/xgrammar#662",
        p.constrains(no_small_negatives, calls=p.forced),
        part="grammar",
    ),
    incident(
        "json-stalls-in-whitespace",
        "structured-output repetition empty-answer",
        "Under a schema, some replies are whitespace without end. waybarrios/vllm-mlx#547",
        stalls_in_whitespace,
        only=p.both(p.has_schema, p.some_prompts(8)),
        part="grammar",
    ),
    incident(
        "all-of-unenforced",
        "structured-output",
        "An `allOf` with several branches constrains nothing. vllm-project/vllm#56556",
        frees_intersections,
        part="grammar",
    ),
    incident(
        "extra-keys-forbidden",
        "structured-output tool-arguments",
        "A schema that is silent on extra keys forbids them. ggml-org/llama.cpp#7789",
        p.constrains(listed_keys_only, calls=p.forced),
        part="grammar",
    ),
    incident(
        "shapeless-container-emptied",
        "structured-output tool-arguments",
        "A container with a constraint and no shape can only be empty. mlc-ai/xgrammar#104",
        p.constrains(shapeless_is_empty, calls=p.forced),
        part="grammar",
    ),
    incident(
        "pattern-hides-max-length",
        "structured-output",
        "Beside a `pattern`, a string's `maxLength` is not kept. vllm-project/vllm#45592",
        pattern_hides_length,
        part="grammar",
    ),
    incident(
        "enum-read-as-latin-1",
        "structured-output garbled-output tool-arguments",
        "A non-ASCII enum value comes out as its bytes, read as Latin-1. mlc-ai/xgrammar#418",
        p.constrains(enum_as_bytes, calls=p.forced),
        part="grammar",
    ),
    incident(
        "raw-tab-in-json",
        "structured-output garbled-output",
        "A schema's grammar lets a tab into a string unescaped. mlc-ai/xgrammar#286",
        p.rewrites_content(raw_tabs),
        only=lambda x: x.schema,
        part="grammar",
    ),
    incident(
        "json-ends-past-ascii",
        "structured-output garbled-output output-cap",
        "Constrained JSON ends at its first non-ASCII character. noamgat/lm-format-enforcer#13",
        ends_at_foreign_character,
        only=p.has_schema,
        part="grammar",
    ),
    incident(
        "hard-keywords-skipped",
        "structured-output",
        "`multipleOf`, `uniqueItems` and `contains` are accepted and not kept. "
        "sgl-project/sglang#28804",
        skips_keywords("multipleOf", "uniqueItems", "contains", "maxContains"),
        part="grammar",
    ),
    incident(
        "free-json-fenced",
        "structured-output",
        "JSON with no listed properties comes inside a Markdown fence. kekzl/imp#521",
        p.rewrites_content(fenced_json),
        only=p.both(free_form_json, p.rate(0.7)),
        part="grammar",
    ),
    incident(
        "rival-constants-cut-json",
        "structured-output output-cap",
        "JSON ends inside a `const` that opens like another branch's. ohdearquant/lattice#310",
        ends_in_rival_constant,
        part="grammar",
    ),
    incident(
        "list-never-closes",
        "structured-output repetition",
        "Under a schema, a list of strings repeats its items to the limit. kekzl/imp#1014",
        never_closes_list,
        only=p.both(lambda x: x.schema, p.some_prompts(2)),
        part="grammar",
    ),
    incident(
        "fraction-falls-to-bound",
        "structured-output tool-arguments garbled-output",
        "Just above a whole lower bound no fraction is allowed, so 0.1 becomes 0. "
        "mlc-ai/xgrammar#661",
        p.constrains(falls_to_whole_bound, calls=calls_constrained),
        part="grammar",
    ),
    incident(
        "number-bounds-skipped",
        "structured-output",
        "A schema's numeric bounds are accepted and not kept. dottxt-ai/outlines-core#260",
        skips_keywords("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
        part="grammar",
    ),
    incident(
        "patterned-key-stalls",
        "structured-output repetition",
        "If `patternProperties` covers a listed key, the reply is a brace and endless whitespace. "
        "guidance-ai/llguidance#265",
        lambda x: p.says(x, "{" + "  \r\n" * 2000, ended="length"),
        only=patterns_a_listed_key,
        part="grammar",
    ),
    incident(
        "later-turn-json-null",
        "structured-output empty-answer",
        "After a past answer, a schema binds the channel markers too, and the content is null. "
        "vllm-project/vllm#30557",
        format_swallows_reply,
        only=p.both(p.has_schema, lambda x: x.of_role("assistant")),
        part="grammar",
    ),
    incident(
        "tuple-unconstrained",
        "structured-output",
        "The types and constants in `prefixItems` are not kept. theroyallab/tabbyAPI#131",
        p.constrains(frees_tuple, calls=lambda _: False),
        only=lambda x: x.schema,
        part="grammar",
    ),
    incident(
        "concurrent-schemas-fail",
        "errors",
        "With speculation, some requests with a schema fail when they run together. "
        "vllm-project/vllm#52620",
        p.refuses("Internal server error", 500),
        only=p.both(p.has_schema, beside(p.has_schema), p.rate(0.25)),
        part="grammar",
    ),
    incident(
        "named-bare-call-stalls",
        "tool-arguments structured-output repetition",
        "A named call with no parameters is a brace and whitespace to the limit. "
        "ai-dynamo/dynamo#13789",
        bare_call_stalls,
        only=p.named_choice,
        part="grammar",
    ),
    incident(
        "required-enum-fails",
        "errors",
        "A required call fails if a tool has an enum. ggml-org/llama.cpp#23247",
        p.refuses("Internal server error", 500),
        only=p.both(
            lambda x: x.body.get("tool_choice") == "required",
            p.offers(lambda schema, _: "enum" in schema),
        ),
        part="grammar",
    ),
    incident(
        "list-never-empty",
        "structured-output",
        "The grammar has no empty list, so an item is made up. mlc-ai/xgrammar#238",
        p.constrains(fills_empty_list, calls=p.forced),
        part="grammar",
    ),
    incident(
        "greedy-end-token-fails",
        "errors",
        "Greedy under a schema, some prompts always fail on an end token that is not masked. "
        "EricLBuehler/mistral.rs#2204",
        p.refuses("Parser Error: the token does not satisfy the grammar", 500),
        only=p.both(lambda x: x.schema and x.body.get("temperature") == 0, p.some_prompts(10)),
        part="grammar",
    ),
    incident(
        "nested-max-length-refused",
        "errors",
        "A nested string with a `maxLength` of 2,000 or more breaks the tools' grammar. "
        "ggml-org/llama.cpp#25746",
        p.refuses("Failed to initialize samplers: failed to parse grammar"),
        only=p.offers(lambda schema, depth: depth > 1 and schema.get("maxLength", 0) >= 2000),
        part="grammar",
    ),
    incident(
        "empty-object-refused",
        "errors",
        "One tool with empty `properties` breaks the grammar of them all. ggml-org/llama.cpp#25923",
        p.refuses("Failed to initialize samplers: failed to parse grammar"),
        only=p.offers(lambda schema, _: schema.get("properties") == {}),
        part="grammar",
    ),
    incident(
        "list-length-unkept",
        "structured-output",
        "`minItems` and `maxItems` are accepted and not kept. mlc-ai/xgrammar#160",
        skips_keywords("minItems", "maxItems"),
        part="grammar",
    ),
    incident(
        "number-never-ends",
        "structured-output repetition",
        "Under a schema, a number's right digits may be followed by zeros to the limit. "
        "kekzl/imp#751",
        number_runs_on,
        only=p.both(lambda x: x.schema, p.rate(0.3)),
        part="grammar",
    ),
    incident(
        "json-mode-refused",
        "errors structured-output parameter-fallback",
        "JSON mode is refused unless it comes with a schema. "
        "huggingface/text-generation-inference#2899",
        p.refuses("response_format: missing field `value`", 422),
        only=json_mode,
        part="grammar",
    ),
    incident(
        "json-mode-not-object",
        "structured-output",
        "JSON mode lets a list or a scalar stand for the object. vllm-project/vllm#15488",
        unwraps_object,
        only=p.both(json_mode, p.rate(0.2)),
        part="grammar",
    ),
    incident(
        "item-key-becomes-mark",
        "structured-output",
        "Under a schema, a list of objects is cut short, and a required key becomes `!`. "
        "ddalcu/mlx-serve#172",
        p.constrains(spoils_item_key, calls=lambda _: False),
        only=p.has_schema,
        part="grammar",
    ),
    incident(
        "extra-keys-untype-listed",
        "structured-output tool-arguments",
        "Where extra keys are allowed, a listed key may take a value of the wrong type. "
        "sgl-project/sglang#38613",
        p.constrains(mistypes_listed_key, calls=p.forced),
        part="grammar",
    ),
    incident(
        "json-mode-trailing-comma",
        "structured-output",
        "JSON mode lets a comma stand before the end of a list. kekzl/imp#1096",
        leaves_trailing_comma,
        only=p.both(
            json_mode,
            p.rate(0.25),
        ),
        part="grammar",
    ),
    incident(
        "forced-call-bias-stays",
        "repetition token-leak tool-markup",
        "After one forced call, every free reply loops on the token that opens a call. "
        "cactus-compute/cactus#721",
        keeps_call_bias,
        part="grammar",
    ),
    incident(
        "json-starts-twice",
        "structured-output",
        "With thinking on, JSON under a schema starts again inside its first value. "
        "MiaAI-Lab/DeepSeek-v4-Flash-DSpark-2x-DGX-Spark#24",
        restarts_json,
        only=p.both(has_json_schema, p.thinking),
        part="grammar",
    ),
    incident(
        "schema-clashes-with-own-grammar",
        "errors structured-output parameter-fallback",
        "A response schema is refused for clashing with a grammar that nobody sent. "
        "ggml-org/llama.cpp#11847",
        p.refuses('Either "json_schema" or "grammar" can be specified, but not both'),
        only=has_json_schema,
        part="grammar",
    ),
    incident(
        "speculation-has-no-grammar",
        "structured-output",
        "With speculation, no mask is applied, so `response_format` binds nothing. "
        "InternLM/lmdeploy#4551",
        p.drops("response_format"),
        only=p.has_schema,
        part="grammar",
    ),
    incident(
        "forced-schema-not-serialised",
        "structured-output tool-arguments",
        "The grammar of a required or named call is silently skipped, so prose may come. "
        "sgl-project/sglang-jax#1272",
        p.drops("tool_choice"),
        only=p.forced,
        part="grammar",
    ),
    incident(
        "tools-take-opening-brace",
        "structured-output",
        "Beside tools, JSON under a schema has no opening brace and empty values. kekzl/imp#840",
        opens_without_brace,
        only=p.both(p.has_tools, has_json_schema),
        part="grammar",
    ),
    incident(
        "drafted-token-stops-matcher",
        "structured-output errors",
        "With n-gram speculation, a drafted token sometimes breaks the grammar, and the JSON "
        "stops there. vllm-project/vllm#15554",
        stops_before_value,
        only=p.both(has_json_schema, p.rate(0.2)),
        part="grammar",
    ),
    incident(
        "guided-keys-mangled",
        "structured-output garbled-output",
        "With one tokenizer, guided JSON has misspelt keys amid runs of spaces. "
        "vllm-project/vllm#15577",
        p.rewrites_content(with_broken_keys),
        only=has_json_schema,
        part="grammar",
    ),
    incident(
        "grammar-wants-newline-tags",
        "tool-arguments repetition tool-markup structured-output",
        "The calls' grammar lets a string end only after a newline that the model omits, so some "
        "calls loop on markup. noonghunna/benchlocal-cli#152",
        never_ends_string,
        only=p.both(p.calls, p.rate(0.3)),
        part="grammar",
    ),
    incident(
        "own-template-skips-format",
        "structured-output",
        "When the model's own template is in use, `response_format` is not kept. "
        "ggml-org/llama.cpp#15664",
        p.drops("response_format"),
        only=p.has_schema,
        part="grammar",
    ),
    incident(
        "rejected-constraint-answered",
        "structured-output",
        "A malformed pattern or schema is rejected only in the log, and the reply is free text. "
        "kekzl/imp#1256",
        p.drops("response_format"),
        only=lambda x: names_unknown_type(x) or has_broken_regex(x),
        part="grammar",
    ),
    incident(
        "uncompiled-schema-falls-back",
        "structured-output",
        "Unstreamed, a schema that does not compile is served as a plain request. "
        "raullenchai/Rapid-MLX#1176",
        p.drops("response_format"),
        only=p.both(p.unless(p.streamed), names_unknown_type),
        part="grammar",
    ),
    incident(
        "first-key-is-whitespace",
        "structured-output repetition",
        "Under a schema, the reply opens a fence and a key, and then has only line breaks and "
        "indents. Pushkinist/rMLX#388",
        lambda x: p.says(x, '```json\n{\n  "' + "\n  " * (p.RUNAWAY_CHARS // 3), ended="length"),
        only=has_json_schema,
        part="grammar",
    ),
)
