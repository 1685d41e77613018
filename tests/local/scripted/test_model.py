"""The scripted model, on prompts laid out as each family's template does. No server is needed."""

import json

import pytest

from local.scripted.families import FAMILIES
from local.scripted.knowledge import tasks_of
from local.scripted.model import ScriptedModel
from local.scripted.reading import read_prompt
from local.scripted.servers import Setup
from pytest_eai.records.errors import EaiError

BAR = "\uff5c"  # DeepSeek's markers have this for |
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = json.dumps({"name": "weather", "description": "The weather.", "parameters": SCHEMA})
LOOPS = {
    "glm-5.2": "[gMASK]<sop><|system|>Reasoning Effort: High<|system|>\n# Tools\n\n<tools>\n"
    f"{WEATHER}\n</tools>\n\nLike so: <tool_call>name</tool_call><|system|>Be brief.<|user|>Oslo?"
    "<|assistant|><think>Hm.</think><tool_call>weather<arg_key>city</arg_key>"
    "<arg_value>Oslo</arg_value></tool_call><|observation|><tool_response>Cold.</tool_response>"
    "<|assistant|><think>",
    "qwen3.6": f"<|im_start|>system\n# Tools\n\n<tools>\n{WEATHER}\n</tools>\n\n<tool_call>\nname\n"
    "</tool_call>\n\n<IMPORTANT>\nIn <tool_call></tool_call>.\n"
    "</IMPORTANT>\n\nBe brief.<|im_end|>\n"
    "<|im_start|>user\nOslo?<|im_end|>\n<|im_start|>assistant\n<think>\nHm.\n</think>\n\n"
    "<tool_call>\n<function=weather>\n<parameter=city>\nOslo\n</parameter>\n</function>\n"
    "</tool_call><|im_end|>\n<|im_start|>user\n<tool_response>\nCold.\n</tool_response><|im_end|>\n"
    "<|im_start|>assistant\n<think>\n",
    "deepseek-v4-pro": (
        "<|begin▁of▁sentence|>Reasoning Effort: Beyond maximum.\nThink.\n\nBe brief.\n\n## Tools\n"
        f"\n### Available Tool Schemas\n\n{WEATHER}\n\nYou MUST strictly follow them.\n"
        "<|User|>Oslo?<|Assistant|><think>Hm.</think>\n\n<|DSML|tool_calls>\n"
        '<|DSML|invoke name="weather">\n<|DSML|parameter name="city" string="true">Oslo'
        "</|DSML|parameter>\n</|DSML|invoke>\n</|DSML|tool_calls><|end▁of▁sentence|>"
        "<|User|><tool_result>Cold.</tool_result><|Assistant|><think>"
    ).replace("|", BAR),
    "gpt-oss-120b": "<|start|>system<|message|>You are ChatGPT.\nKnowledge cutoff: 2024-06\n\n"
    "Reasoning: high<|end|><|start|>developer<|message|># Instructions\n\nBe brief.\n\n# Tools\n\n"
    "## functions\n\nnamespace functions {\n\n// The weather.\ntype weather = (_: {\n"
    "city: string,\n}) => any;\n\n} // namespace functions<|end|><|start|>user<|message|>Oslo?"
    "<|end|><|start|>assistant<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant "
    'to=functions.weather<|channel|>commentary json<|message|>{"city": "Oslo"}<|call|>'
    '<|start|>functions.weather to=assistant<|channel|>commentary<|message|>"Cold."<|end|>'
    "<|start|>assistant",
}


@pytest.fixture(scope="module")
def lite():
    return tasks_of("lite")


def glm_prompt(question, tools=(), effort="Max", ending="<think>"):
    listed = "\n".join(json.dumps(tool["function"]) for tool in tools)
    offer = f"<|system|>\n# Tools\n\n<tools>\n{listed}\n</tools>\n</tool_call>" if tools else ""
    turn = f"<|user|>{question}<|assistant|>{ending}"
    return f"[gMASK]<sop><|system|>Reasoning Effort: {effort}{offer}{turn}"


@pytest.mark.parametrize("family", FAMILIES)
def test_a_tool_loop_is_read_back_from_each_familys_prompt(family):
    conversation = read_prompt(LOOPS[family])

    call = {"type": "function", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}
    assert conversation.messages == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Oslo?"},
        {"role": "assistant", "content": "", "reasoning_content": "Hm.", "tool_calls": [call]},
        {"role": "tool", "content": "Cold."},
    ]
    (function,) = (tool["function"] for tool in conversation.tools)
    assert (function["name"], function["description"]) == ("weather", "The weather.")
    assert function["parameters"]["properties"]["city"]["type"] == "string"


@pytest.mark.parametrize("family", FAMILIES)
def test_the_call_that_it_offers_to_a_grammar_is_spelt_as_the_template_spells_calls(family):
    forced = ScriptedModel(family).draft(LOOPS[family]).answers[-1]

    markup = forced.removesuffix(FAMILIES[family].ends[1]).replace("text", "Oslo")
    if family == "gpt-oss-120b":  # its template orders the header otherwise than the model does
        assert markup.endswith('to=functions.weather <|constrain|>json<|message|>{"city": "Oslo"}')
    else:
        assert markup in LOOPS[family]


def test_it_solves_a_task_only_if_the_prompt_holds_the_question_and_the_tools(lite):
    model, task = ScriptedModel("glm-5.2", lite), lite[0].tasks[0]
    question, call = task.messages[0]["content"], f"<tool_call>{task.expected[0]['name']}"

    assert model.draft(glm_prompt(question, task.tools)).answers[0].startswith(call)
    assert not model.draft(glm_prompt(question)).answers[0].startswith(call)
    assert not model.draft(glm_prompt(question[5:], task.tools)).answers[0].startswith(call)


def test_it_thinks_longer_at_a_higher_effort_and_not_at_all_when_thinking_is_off():
    model = ScriptedModel("glm-5.2")
    high, most = (model.draft(glm_prompt("Hi", effort=each)).thought for each in ("High", "Max"))

    assert len(most) > 1.5 * len(high) > 0
    assert model.draft(glm_prompt("Hi", ending="<think></think>")).thought == ""


def test_it_samples_only_above_temperature_zero():
    model, prompt = ScriptedModel("glm-5.2"), glm_prompt("Hi")

    assert model.draft(prompt, 0, seed=1) == model.draft(prompt, 0, seed=2)
    assert model.draft(prompt, 1, seed=1) == model.draft(prompt, 1, seed=1)
    assert model.draft(prompt, 1, seed=1) != model.draft(prompt, 1, seed=2)


def test_an_empty_parser_leaves_its_options_out():
    arguments = Setup("vllm", "glm-5.2", tool_parser="").arguments("folder", 1)

    assert "--reasoning-parser" in arguments
    assert not {"--tool-call-parser", "--enable-auto-tool-choice"} & set(arguments)


def test_a_model_that_a_server_cannot_serve_is_refused():
    with pytest.raises(EaiError, match="deepseek-v4-pro cannot be served with SGLang"):
        Setup("sglang", "deepseek-v4-pro").arguments("folder", 1)
