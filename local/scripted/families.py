"""The models that can be served: their tokens, templates and the parsers that suit them."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Family:
    profile: str | None  # the shipped profile
    template: (
        str | None
    )  # a file in trl's wheel, or None where the server renders with its own code
    parsers: dict[str, tuple[str, str]]  # by server: for tool calls, and for reasoning
    ends: tuple[str, str]  # the token after an answer, and after a call
    think: tuple[str, str] = ("<think>", "</think>")
    special: str = ""  # other tokens, which decoding skips
    markers: str = ""  # tokens that decoding keeps
    window: int = 1_048_576
    architecture: tuple[str, str] = ("llama", "LlamaForCausalLM")  # servers choose code by it
    options: dict[str, tuple[str, ...]] = field(default_factory=dict)  # by server


FAMILIES = {
    "glm-5.2": Family(
        profile="glm-5.2",
        template="glm5_2",
        parsers={"vllm": ("glm47", "glm45"), "sglang": ("glm47", "glm45")},
        ends=("<|user|>", "<|observation|>"),
        special="[gMASK] <sop> <|system|> <|assistant|>",
        markers="<think> </think> <tool_call> </tool_call> <tool_response> </tool_response> "
        "<arg_key> </arg_key> <arg_value> </arg_value>",
    ),
    "gpt-oss-120b": Family(
        profile="gpt-oss-120b",
        template="gptoss",
        parsers={"vllm": ("openai", "openai_gptoss"), "sglang": ("gpt-oss", "gpt-oss")},
        ends=("<|return|>", "<|call|>"),
        think=("<|channel|>analysis<|message|>", "<|end|><|start|>assistant"),
        window=131_072,
        architecture=("gpt_oss", "GptOssForCausalLM"),
    ),
    # SGLang renders it with `sgl-deepseek-recipe`, which pip did not find.
    "deepseek-v4-pro": Family(
        profile="deepseek-v4-pro",
        template=None,
        parsers={"vllm": ("deepseek_v4", "deepseek_v4")},
        ends=("<｜end▁of▁sentence｜>", "<｜end▁of▁sentence｜>"),
        special="<｜begin▁of▁sentence｜>",
        markers="<think> </think> <｜User｜> <｜Assistant｜> ｜DSML｜",
        options={"vllm": ("--tokenizer-mode", "deepseek_v4")},
    ),
    "qwen3.6": Family(
        profile=None,
        template="qwen3_6",
        parsers={"vllm": ("qwen3_coder", "qwen3"), "sglang": ("qwen3_coder", "qwen3")},
        ends=("<|im_end|>", "<|im_end|>"),
        think=("<think>\n", "\n</think>\n\n"),
        special="<|im_start|>",
        markers="<think> </think> <tool_call> </tool_call> <tool_response> </tool_response>",
        window=262_144,
    ),
}
