"""The chat template or the tokenizer fails on a valid request."""

import re

from benchmarks.incidents import parts as p
from benchmarks.incidents.exchange import Exchange, incident, text_of
from pytest_eai.records.values import CHARS_PER_TOKEN

LINE_TOKENS = 8000


def replays_text_and_thought(x: Exchange) -> bool:
    return any(
        m.get("tool_calls") and text_of(m) and any(map(m.get, p.REASONING_FIELDS))
        for m in x.messages
    )


INCIDENTS = (
    incident(
        "text-and-thought-refused",
        "errors prompt-template",
        "A past call that has both text and reasoning cannot be rendered. "
        "lmstudio-ai/lmstudio-bug-tracker#842",
        p.refuses("The template could not render an assistant message."),
        only=replays_text_and_thought,
        part="template",
    ),
    incident(
        "enum-breaks-template",
        "errors",
        "A tool with an enum of strings cannot be rendered. lmstudio-ai/lmstudio-bug-tracker#2238",
        p.refuses("Error rendering prompt with jinja template: Unknown test: sequence"),
        only=p.offers(
            lambda schema, depth: depth and schema.get("type") == "string" and schema.get("enum")
        ),
        part="template",
    ),
    incident(
        "type-list-breaks-template",
        "errors",
        "A tool parameter with a list of types cannot be rendered. ggml-org/llama.cpp#21347",
        p.refuses("While executing FilterExpression: no filter 'upper' for an Array", 500),
        only=p.offers(lambda schema, depth: depth and isinstance(schema.get("type"), list)),
        part="template",
    ),
    incident(
        "userless-round-refused",
        "errors",
        "A tool round with no user message cannot be rendered. ollama/ollama#18303",
        p.refuses("no user query found in messages", 500),
        only=lambda x: not x.of_role("user"),
        part="template",
    ),
    incident(
        "past-think-tag-refused",
        "errors",
        "A past answer that holds `</think>` cannot be rendered. janhq/jan#6123",
        p.refuses("Value is not callable: null", 500),
        only=lambda x: any("</think>" in text_of(turn) for turn in x.of_role("assistant")),
        part="template",
    ),
    incident(
        "empty-call-list-refused",
        "errors",
        "A past turn with `tool_calls: []` cannot be rendered. vllm-project/vllm#13978",
        p.refuses("Internal Server Error", 500),
        only=lambda x: any(turn.get("tool_calls") == [] for turn in x.messages),
        part="template",
    ),
    incident(
        "null-arguments-refused",
        "errors",
        "A past call whose arguments are `null` cannot be rendered. vllm-project/vllm#43862",
        p.refuses("'None' has no attribute 'items'"),
        only=lambda x: any(call["function"].get("arguments") == "null" for call in x.past_calls),
        part="template",
    ),
    incident(
        "two-questions-refused",
        "errors",
        "Two user messages in a row cannot be rendered. nesquena/hermes-webui#3434",
        p.refuses("Conversation roles must alternate", 500),
        only=p.follows("user", "user"),
        part="template",
    ),
    incident(
        "later-system-refused",
        "errors",
        "A system message is refused anywhere but in first place. vllm-project/vllm#41114",
        p.refuses("System message must be at the beginning."),
        only=lambda x: any(message["role"] == "system" for message in x.messages[1:]),
        part="template",
    ),
    incident(
        "call-id-shape-refused",
        "errors",
        "A past call is refused unless its id is nine letters or digits. vllm-project/vllm#12332",
        p.refuses("A tool call id must be nine letters or digits"),
        only=lambda x: any(
            not re.fullmatch("[A-Za-z0-9]{9}", call.get("id") or "") for call in x.past_calls
        ),
        part="template",
    ),
    incident(
        "second-turn-refused",
        "errors",
        "A past answer is rendered differently once a question follows it, so second turns fail. "
        "google-ai-edge/LiteRT-LM#3443",
        p.refuses("The rendered prompt does not start with the previous one", 500),
        only=p.follows("assistant", "user"),
        part="template",
    ),
    incident(
        "itemless-list-refused",
        "errors",
        "A list parameter with no `items` cannot be rendered. codexu/note-gen#1227",
        p.refuses("Function is not a bool value", 500),
        only=p.offers(lambda schema, _: schema.get("type") == "array" and "items" not in schema),
        part="template",
    ),
    incident(
        "question-after-result-refused",
        "errors",
        "A user message straight after a tool result is refused. mistralai/mistral-vibe#454",
        p.refuses("Unexpected role 'user' after role 'tool'"),
        only=p.follows("tool", "user"),
        part="template",
    ),
    incident(
        "long-line-crashes-tokenizer",
        "errors context-limit",
        "A line of about 8,000 tokens overflows the tokenizer's stack. ggml-org/llama.cpp#21587",
        p.refuses("The upstream closed the connection", 502),
        only=lambda x: max(map(len, x.prompt.split("\n"))) > LINE_TOKENS * CHARS_PER_TOKEN,
        part="template",
    ),
    incident(
        "tool-round-refused",
        "errors",
        "A first call works, and the request that brings its result cannot be rendered. "
        "openai/openai-agents-python#1605",
        p.refuses("Error in preprocessing prompt inputs"),
        only=lambda x: x.of_role("tool"),
        part="template",
    ),
    incident(
        "past-parallel-calls-refused",
        "errors",
        "A past turn with more than one call cannot be rendered. vllm-project/vllm#25108",
        p.refuses("This model only supports single tool-calls at once!"),
        only=p.past_parallel_calls,
        part="template",
    ),
    incident(
        "undescribed-tool-refused",
        "errors",
        "A tool with no description fails the request. lemonade-sdk/lemonade#540",
        p.refuses("Failed to parse tools: key 'description' not found", 500),
        only=lambda x: any("description" not in function for function in x.functions),
        part="template",
    ),
    incident(
        "tools-beside-system-refused",
        "errors",
        "Tools cannot be rendered if there is a system message. ollama/ollama#10143",
        p.refuses("template: can't evaluate field Tools in type api.Tools", 500),
        only=p.both(p.has_tools, lambda x: x.of_role("system")),
        part="template",
    ),
    incident(
        "closing-assistant-refused",
        "errors",
        "A conversation that ends with an assistant turn is refused. 0xPlaygrounds/rig#708",
        p.refuses("Expected last role User or Tool for serving but got assistant"),
        only=lambda x: x.messages[-1]["role"] == "assistant" and not x.messages[-1].get("prefix"),
        part="template",
    ),
    incident(
        "template-concatenates-parts",
        "errors",
        "The template adds a list of text parts to a string, and the request fails. "
        "ml-explore/mlx-examples#1195",
        p.refuses('can only concatenate str (not "list") to str', 500),
        only=p.has_parts,
        part="template",
    ),
    incident(
        "template-reads-training-keys",
        "errors",
        "The template looks for the keys of a training format, so plain chats are refused. "
        "theroyallab/tabbyAPI#321",
        p.refuses("TemplateError: 'ChatCompletionMessage object' has no attribute 'value'"),
        part="template",
    ),
    incident(
        "system-only-at-start",
        "errors",
        "The template raises an error on any system message that is not the first message. "
        "Mangi-11/Eta#59",
        p.refuses("Jinja Exception: System message must be at the beginning.", 500),
        only=lambda x: any(message["role"] == "system" for message in x.messages[1:]),
        part="template",
    ),
    incident(
        "two-questions-stall",
        "errors",
        "Two user messages in a row cannot be assembled, and the request hangs until it times "
        "out. inferencerlabs/inferencer-feedback#122",
        p.refuses("Upstream request timeout", 504),
        only=p.follows("user", "user"),
        part="template",
    ),
    incident(
        "template-syntax-unknown",
        "errors",
        "The server's template engine cannot parse the model's template, so each chat fails. "
        "voideditor/void#238",
        p.refuses("Error rendering prompt with jinja template: Expected closing statement token"),
        part="template",
    ),
)
