import random
import subprocess
import sys

from hypothesis import given
from hypothesis import strategies as st

from pytest_eai.records.reply import Exchange, Failure, Reply, ToolCall, Usage
from pytest_eai.records.task import Task
from pytest_eai.store.transcript import pack_transcript, unpack_transcript

texts = st.text("ab\x00\ud800é", max_size=3)
messages = st.lists(st.fixed_dictionaries({"role": st.just("user"), "content": texts}), max_size=4)
tools = st.lists(st.fixed_dictionaries({"name": st.sampled_from("fg")}), max_size=1)
exchanges = st.builds(
    Exchange,
    request=st.fixed_dictionaries({}, optional={"messages": messages, "tools": tools}),
    reply=st.none()
    | st.builds(
        Reply,
        content=texts,
        tool_calls=st.tuples(st.builds(ToolCall, texts, texts, texts)),
        usage=st.builds(Usage, st.integers()),
    ),
    failure=st.none() | st.builds(Failure, excerpt=texts),
)


@given(st.builds(Task, st.just("t"), messages, tools), st.lists(exchanges, max_size=4))
def test_a_transcript_comes_back_as_it_was(task, sent):
    assert unpack_transcript(task, pack_transcript(task, sent)) == tuple(sent)


def test_a_conversation_holds_neither_the_prompt_nor_any_turn_twice():
    draw = random.Random(1)

    def noise():  # 50 KB once compressed, and longer than what the compressor remembers
        return {"role": "user", "content": draw.randbytes(50_000).hex()}

    task, turn, wire_tools = Task("t", [noise()]), noise(), [noise()]
    conversations = [task.messages, [*task.messages, turn], [*task.messages, turn, {"role": "x"}]]
    sent = [Exchange({"messages": m, "tools": wire_tools}, Reply()) for m in conversations]
    assert len(pack_transcript(task, sent)) < 2.5 * 50_000


def test_workers_can_import_it_without_the_database():
    code = "import sys, pytest_eai.store.transcript; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"sqlite3", "filelock", "pydantic"} & set(imported)
