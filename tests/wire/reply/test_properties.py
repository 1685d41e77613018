import json
from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from pytest_eai.wire.errors.classify import classify_body
from pytest_eai.wire.errors.request_error import RequestError
from tests.wire.helpers import call, read
from tests.wire.server import DONE, chunk, completion, event, text

WORDS = ["<think>", "</think>", "<tool_call>", "é", "\u2028", "\U0001f600", "\r\n", " 9", "data:"]
texts = st.lists(st.sampled_from(WORDS) | st.text(max_size=3), max_size=6).map("".join)
arguments = st.dictionaries(st.sampled_from("ab"), texts, max_size=2).map(json.dumps) | texts


def split(random, sequence):
    cuts = sorted(random.randint(0, len(sequence)) for _ in range(random.randint(0, 12)))
    return [sequence[a:b] for a, b in zip([0, *cuts], [*cuts, len(sequence)], strict=True)]


@given(
    reasoning=texts,
    content=texts,
    called=st.lists(arguments, max_size=3),
    line_end=st.sampled_from([b"\n", b"\r\n", b"\r"]),
    opening=st.sampled_from([b"", b"\xef\xbb\xbf", b": hello\n\n"]),
    random=st.randoms(use_true_random=True),
)
def test_a_reply_reads_the_same_however_it_is_split(
    reasoning, content, called, line_end, opening, random
):
    whole_calls = [call(each, "add", id=f"id{n}") for n, each in enumerate(called)]
    message = {"content": content, "reasoning": reasoning, "tool_calls": whole_calls}
    [body] = completion(message).pieces
    deltas = [{"reasoning": part} for part in split(random, reasoning)]
    deltas += [{"content": part} for part in split(random, content)]
    for n, each in enumerate(called):
        deltas.append({"tool_calls": [call(None, "add", index=n, id=f"id{n}")]})
        deltas += [{"tool_calls": [call(part, index=n)]} for part in split(random, each)]
    chunks = [*map(chunk, deltas), chunk(finish="stop")]
    events = "".join(f"data: {json.dumps(each, ensure_ascii=False)}\n\n" for each in chunks)
    streamed = (opening + events.encode() + DONE).replace(b"\n", line_end)

    expected = read([body])
    assert read(split(random, opening + body)) == expected
    assert read(split(random, streamed)) == replace(expected, streamed=True)
    assert read(bytes([byte]) for byte in streamed) == replace(expected, streamed=True)


def reads_or_is_classified(pieces):
    try:
        reply = read(pieces, {"logprobs": True})
    except RequestError as trouble:
        return bool(str(trouble.failure(())).encode())
    return bool(json.dumps(reply.as_message(), ensure_ascii=False).encode())


SCRAPS = [
    b"data:",
    b"\n\n",
    b"\r",
    b"{",
    b"}",
    b"[",
    b":",
    b"event: error\n",
    DONE,
    event(text("9")),
]


@given(st.lists(st.sampled_from(SCRAPS) | st.binary(max_size=8), max_size=12))
def test_any_bytes_give_a_reply_or_a_classified_failure(pieces):
    assert reads_or_is_classified(pieces)


ODD = [None, True, 0, -1, 1e999, 10**30, "", "x", "\ud800", "{}", [], [None], [[1]], {}, {"a": {}}]
RICH = {
    "model": "m",
    "usage": {"prompt_tokens": 1, "completion_tokens_details": {"reasoning_tokens": 1}},
    "x_groq": {"usage": {}, "error": None},
    "choices": [
        {
            "finish_reason": "stop",
            "logprobs": {"content": [{"token": "9"}]},
            "delta": {"content": "9", "function_call": {"name": "f", "arguments": "{}"}},
            "message": {
                "content": [{"type": "text", "text": "9"}, {"type": "thinking", "thinking": "7"}],
                "reasoning_details": [{"text": "Hm"}],
                "tool_calls": [call("{}", "add", index=0, id="a")],
            },
        }
    ],
}
ERROR = {
    "error": {"message": "No", "code": 400, "type": "x", "n_ctx": 1, "metadata": {"raw": "{}"}},
    "detail": [{"loc": ["body"], "msg": "No"}],
}


def with_one_odd_value(document):
    yield from ODD
    if isinstance(document, dict):
        for key, value in document.items():
            yield from ({**document, key: odd} for odd in with_one_odd_value(value))
    elif isinstance(document, list):
        for n, value in enumerate(document):
            yield from (
                [*document[:n], odd, *document[n + 1 :]] for odd in with_one_odd_value(value)
            )


def test_any_value_in_any_place_gives_a_reply_or_a_classified_failure():
    for document in [*with_one_odd_value(RICH), *with_one_odd_value(ERROR)]:
        body = json.dumps(document)
        assert reads_or_is_classified([body.encode()])
        assert reads_or_is_classified([event(document)])
        assert classify_body(400, body, {}).message
