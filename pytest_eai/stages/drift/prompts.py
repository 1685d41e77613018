"""The drift probe's prompts. They are open-ended, so that tokens are uncertain.

A change to PROMPTS or the limits changes PROBE_ID, and saved references then have to be measured
again. MORE_PROMPTS are paired by their words, so they may change freely.
"""

from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from pytest_eai.records.values import JsonObject, digest

VERSION = "1"
PLAIN_TOKENS = 16
REASONING_TOKENS = 192  # far enough to get past a reasoning model's stock opening


@dataclass(frozen=True)
class DriftPrompt:
    id: str
    text: str
    tools: tuple[JsonObject, ...] = ()


_TEXTS = {
    "prose": (
        "Open a story about a ferry pilot.",
        "Describe the smell of a bakery at dawn.",
        "Why do people keep diaries?",
        "Invent a proverb about ladders.",
        "Write a slogan for a night bus.",
        "Compare moss and rust.",
        "What would a glacier complain about?",
        "Suggest a hobby for a retired spy.",
        "Argue against umbrellas.",
        "Write a couplet on a lost glove.",
    ),
    "code": (
        "Write a Python function to merge intervals.",
        "Name five columns for a SQL table of beehives.",
        "When is a mutex the wrong tool?",
        "Write a commit message for a cache bug.",
        "Give a shell one-liner that tidies logs.",
        "Why might a Rust program leak memory?",
    ),
    "sums": (
        "Estimate 487 times 63 in your head.",
        "Is 1147 prime? Say why.",
        "Make up a word problem about fractions.",
        "How many bricks are in a chimney? Guess.",
        "Find a pattern in 3, 8, 18, 38.",
    ),
    "languages": (
        "Décris un marché sous la pluie.",
        "Warum sammeln Leute Steine?",
        "Escribe un verso sobre el viento.",
        "Inventa un nome per una trattoria.",
        "Опиши зимний лес.",
        "写一句关于河流的话。",
    ),
}
_TIDE_TOOL: JsonObject = {
    "type": "function",
    "function": {
        "name": "tides",
        "description": "Tide times",
        "parameters": {"type": "object", "properties": {"port": {"type": "string"}}},
    },
}

PROMPTS = (
    *(
        DriftPrompt(f"{subject}-{number}", text)
        for subject, texts in _TEXTS.items()
        for number, text in enumerate(texts, 1)
    ),
    # It asks for prose: many servers give no probabilities for the tokens of a call.
    DriftPrompt("tools-1", "Use no tool yet. Why would a sailor want one?", (_TIDE_TOOL,)),
)

# A reply is compared only up to its first fork, which comes early on a noisy deployment.
MORE_PROMPTS = tuple(
    DriftPrompt(f"more-{digest(text)[:6]}", text)
    for text in (
        "Describe an empty stadium.",
        "Tell a fable about a moth.",
        "Why do maps go stale?",
        "Praise the humble radish.",
        "Write a toast for a plumber.",
        "Review a silent film you made up.",
        "What do pigeons think of statues?",
        "Give advice to a new lighthouse keeper.",
        "Pitch a museum of doors.",
        "Write a postcard from a salt mine.",
        "Compare chess and gardening.",
        "Begin a mystery on a night train.",
        "Explain deadlock with a metaphor.",
        "Criticise global variables.",
        "Sketch an API for a seed library.",
        "Why are time zones hard to test?",
        "Write an error message for a full disk.",
        "When does a hash table disappoint?",
        "Pose a riddle about triangles.",
        "Why is infinity awkward?",
        "Guess the weight of a cloud.",
        "What makes a proof elegant?",
        "How could bees measure distance?",
        "Why did canals lose to railways?",
        "Pourquoi aime-t-on les phares ?",
        "Beschreibe einen alten Bahnhof.",
        "Cuenta un sueño sobre trenes.",
        "Descreva uma feira de domingo.",
        "Perché i gatti amano le scatole?",
    )
)

_CONTENT = [[(p.id, p.text, p.tools) for p in PROMPTS], PLAIN_TOKENS, REASONING_TOKENS]
PROBE_ID = f"{VERSION}-{digest(_CONTENT)[:8]}"


@cache
def fixed_texts() -> tuple[str, ...]:
    """Gives the texts that both sides score. Each is short, since a server holds the whole
    vocabulary's probabilities for every token that it scores."""
    whole = files(__package__).joinpath("texts.txt").read_text(encoding="utf-8")
    return tuple(whole.strip().split("\n====\n"))


def seeded(text: str, seed: int) -> str:
    """Opens a text with words that no cache has seen."""
    return f"Request {seed}. {text}" if seed else text
