"""What is really sent to one endpoint, after negotiation."""

from dataclasses import dataclass, field
from typing import Literal

from pytest_eai.records.values import JsonObject


@dataclass(frozen=True)
class Fallback:
    """A setting of the method that the endpoint refused."""

    setting: str  # as `Settings.shown` names it, or "reasoning switch" or "reasoning replay"
    wanted: str
    used: str
    refusal: str  # the server's words, shortened and without secrets


@dataclass(frozen=True)
class Settings:
    temperature: float | None = None
    top_p: float | None = None
    reasoning_effort: str | None = None
    reasoning_switch: JsonObject = field(default_factory=dict)
    max_output_tokens: int | None = None
    output_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    context_window: int | None = None
    stream: bool = True
    strict: bool = True
    tool_choice: bool = True
    reasons: bool | None = None  # whether reasoning arrived during negotiation; None if unknown
    simulated: bool = False
    fallbacks: tuple[Fallback, ...] = ()
    # The endpoint's dialect.
    stream_options: bool = True
    finish_reasons: bool = True  # False: its streams end with `[DONE]` alone
    tools_refused: bool = False
    reasoning_field: str | None = None  # where its reasoning arrived during negotiation
    replay_field: Literal["same", "reasoning_content", "reasoning", "none"] = "same"
    replay_scope: Literal["all", "turn"] = "all"
    # Its Responses items hold reasoning as plain text in `encrypted_content`, where it reads it.
    reasoning_in_clear: bool = False
    answers_as: str | None = None  # the model that its replies named during negotiation

    def shown(self) -> dict[str, str]:
        """The method's settings, as reports list them. Attempts mix only if these are equal."""
        values = {
            "temperature": self.temperature,
            "top_p": self.top_p,
            "reasoning_effort": self.reasoning_effort,
            "output tokens": self.max_output_tokens,
            "streaming": "on" if self.stream else "off",
            "strict tools": "on" if self.strict else "off",
            "tool_choice": "auto" if self.tool_choice else None,
        }
        return {name: "not sent" if value is None else str(value) for name, value in values.items()}
