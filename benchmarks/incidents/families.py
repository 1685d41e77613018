"""Every incident, by family, and the sets that can be chosen."""

from benchmarks.incidents.faults import (
    agent,
    blind,
    blind_fresh,
    blind_last,
    blind_late,
    blind_latest,
    blind_more,
    blind_rare,
    blind_recent,
    blind_wide,
    images,
    later,
    parsers,
    prompts,
    settings,
    state,
    text,
    unseen,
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

SETS = {
    "incidents": FAMILIES,
    "later": later.LATER,
    "blind": {
        "blind": (
            *blind.BLIND,
            *blind_more.MORE,
            *blind_rare.RARE,
            *blind_last.LAST,
            *blind_wide.WIDE,
            *blind_late.LATE,
            *blind_recent.RECENT,
            *blind_fresh.FRESH,
            *blind_latest.LATEST,
        )
    },
    "unseen": {"unseen": unseen.UNSEEN},
    "agent": {"agent": agent.REPORTED},
    "agent-akin": {"agent-akin": agent.AKIN},
    "images": {"images": images.IMAGES},
}
