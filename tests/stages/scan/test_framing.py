"""Replies that our client can read, and that a standard one could not."""

import pytest

from benchmarks.incidents import parts as p
from benchmarks.incidents.exchange import when
from benchmarks.incidents.faults.reported.parser_calls import changes_call_id
from benchmarks.incidents.scanning import scan
from benchmarks.incidents.sound import all_of, sound
from benchmarks.incidents.trials import MODEL


def in_streamed_calls(change):
    def restream(deltas):
        for delta in deltas:
            for call in delta.get("tool_calls", ()):
                change(call)
        return deltas

    return lambda x: setattr(x, "restream", restream)


def finishes_first(x):
    x.reframe = lambda chunks: [*chunks[:-3], chunks[-2], chunks[-3], chunks[-1]]


def statuses(fault, reference=None, **settings):
    summary = scan(fault, MODEL, 0, reference, probes=["reply format"], **settings).summary
    return summary.gate, {f.sign: f.status for probe in summary.probes for f in probe.findings}


WITH_NO_ID = in_streamed_calls(lambda call: call.pop("id", None))


def test_each_break_of_the_format_is_a_warning_with_no_reference():
    def has_one_call(x):
        return len(x.reply.calls) == 1

    fault = all_of(
        WITH_NO_ID,
        when(p.both(p.streamed, has_one_call, p.thinking), changes_call_id),
        when(p.both(p.streamed, p.unless(p.thinking)), finishes_first),
    )
    gate, found = statuses(fault)
    assert gate == "pass"
    assert found.items() >= dict.fromkeys(("no-id", "id-changes", "early-finish"), "warned").items()


@pytest.mark.parametrize(
    ("reference", "settings", "expected"),
    [
        (sound, {}, ("fail", {"no-id": "failed"})),
        (WITH_NO_ID, {}, ("pass", {"no-id": "excused"})),
        (sound, {"hosted": True}, ("pass", {"no-id": "warned"})),
    ],
    ids=["new", "shared", "hosted"],
)
def test_it_fails_only_a_deploy_whose_reference_is_free_of_it(reference, settings, expected):
    assert statuses(WITH_NO_ID, reference, **settings) == expected


def test_a_sound_server_has_none():
    assert statuses(sound) == ("pass", {})


def in_choices(change):
    def reframe(chunks):
        for chunk in chunks:
            for choice in chunk["choices"]:
                change(choice)
        return chunks

    return lambda x: setattr(x, "reframe", reframe)


@pytest.mark.slow
def test_numbers_and_fields_that_a_standard_client_goes_by_are_checked():
    fault = all_of(
        in_streamed_calls(lambda call: call.update(index=call["index"] + 1, type=None)),
        when(p.streamed, in_choices(lambda choice: choice.update(index=1))),
        when(p.unless(p.streamed), in_choices(lambda choice: choice["message"].pop("role"))),
        when(p.unless(p.calls), lambda x: setattr(x.reply, "ended", x.reply.ended or "eos")),
    )
    signs = ("index-gap", "no-type", "other-choice", "no-role", "odd-finish")
    summary = scan(fault, MODEL, 0, sound, probes=["reply format", "copied text"]).summary
    found = {f.sign: f.status for probe in summary.probes for f in probe.findings}
    assert found == dict.fromkeys(signs, "failed")


@pytest.mark.parametrize("tags", ["</think>", "<think>\n\n</think>\n\n"])
@pytest.mark.slow
def test_think_tags_that_our_client_takes_off_an_answer_are_still_found(tags):
    fault = when(lambda x: not x.reply.reasoning, p.rewrites_content(lambda text: tags + text))
    summary = scan(fault, MODEL, 0, sound, probes=["reply format", "copied text"]).summary
    assert (summary.gate, [note.code for note in summary.notes]) == ("fail", ["token-leak"])
