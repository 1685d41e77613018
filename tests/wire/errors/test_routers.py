"""OpenRouter's errors, whose message may say nothing."""

import pytest

from pytest_eai.wire.errors.classify import classify

VAGUE = "Provider returned error"


def typed(error_type):
    return {"error": {"message": VAGUE, "metadata": {"error_type": error_type}}}


def unavailable(code, retryable):
    return {"error": {"message": VAGUE, "availability": {"code": code, "retryable": retryable}}}


@pytest.mark.parametrize(
    ("status", "document", "cause"),
    [
        (400, typed("context_length_exceeded"), "context-limit"),
        (None, typed("content_policy_violation"), "filtered"),
        (None, {"error": {"message": VAGUE}, "error_type": "rate_limit_exceeded"}, "rate-limit"),
        (404, {"error": {"message": "No allowed providers are available"}}, "refused"),
        (404, unavailable("data_policy", retryable=False), "refused"),
        (404, unavailable("capacity", retryable=True), "server-error"),
        (None, {"error": {"message": VAGUE, "http_status": 404}}, "not-found"),
        (403, {"error": {"message": "Request blocked: prompt injection"}}, "filtered"),
        (400, {"error": {"message": "We've limited access for safety reasons."}}, "filtered"),
    ],
)
def test_its_fields_tell_the_cause(status, document, cause):
    assert classify(status, document, {}).cause == cause
