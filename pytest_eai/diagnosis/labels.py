"""What a reply says of the replica that served it."""

from pytest_eai.records.reply import Reply

UNEVEN_REMEDY = "Compare the replicas' images, weights and launch arguments, or pin one provider"


def labels(reply: Reply) -> dict[str, str]:
    named = {
        "system_fingerprint": reply.fingerprint,
        "model": reply.model,
        "provider": reply.provider,
    }
    return {
        name: " ".join(value.split()) for name, value in (named | reply.replica).items() if value
    }
