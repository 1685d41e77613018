"""Every incident, by family, and the sets that can be chosen."""

from benchmarks.incidents.faults import (
    agent,
    images,
    later,
    parsers,
    prompts,
    settings,
    state,
    text,
    unseen,
)
from benchmarks.incidents.faults.reported import (
    cache,
    gateway,
    grammar,
    kernels,
    parser_arguments,
    parser_calls,
    parser_text,
    replica,
    sampler,
    template_prompts,
    template_refusals,
)

FAMILIES = {
    "messages": prompts.MESSAGES,
    "tool-definitions": prompts.TOOL_DEFINITIONS,
    "tool-history": prompts.TOOL_HISTORY,
    "settings": settings.SETTINGS,
    "values": parsers.VALUES,
    "placement": parsers.PLACEMENT,
    "constraints": settings.CONSTRAINTS,
    "tokenizers": text.TOKENIZERS,
    "kernels": text.KERNELS,
    "caches": state.CACHES,
    "load": state.LOAD,
    "fleets": state.FLEETS,
}

REPORTED = {
    "reported-cache": cache.INCIDENTS,
    "reported-gateway": gateway.INCIDENTS,
    "reported-grammar": grammar.INCIDENTS,
    "reported-kernels": kernels.INCIDENTS,
    "reported-parser-arguments": parser_arguments.INCIDENTS,
    "reported-parser-calls": parser_calls.INCIDENTS,
    "reported-parser-text": parser_text.INCIDENTS,
    "reported-replica": replica.INCIDENTS,
    "reported-sampler": sampler.INCIDENTS,
    "reported-template-prompts": template_prompts.INCIDENTS,
    "reported-template-refusals": template_refusals.INCIDENTS,
}

SETS = {
    "incidents": FAMILIES,
    "later": later.LATER,
    "reported": REPORTED,
    "unseen": {"unseen": unseen.UNSEEN},
    "agent": {"agent": agent.REPORTED},
    "agent-akin": {"agent-akin": agent.AKIN},
    "images": {"images": images.IMAGES},
}
