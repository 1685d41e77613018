import zipfile

import pytest

from pytest_eai.kinds.aa_lcr import DOCUMENTS, QUESTIONS, AaLcr
from pytest_eai.records.errors import UsageError
from pytest_eai.records.reply import Reply
from pytest_eai.records.suite import EvalSpec
from tests.kinds.datasets.chats import ScriptedChat
from tests.shared_data import SHARED_DATA, needs_shared_data

HEADER = "document_category,document_set_id,question_id,question,answer,data_source_filenames\n"
ROW = "Legal,acts,1,Who won?,Nobody,b.txt;a.txt\n"


def load(folder, **fields):
    return AaLcr().load(EvalSpec("lcr", "aa-lcr", 1, datasets={"aa-lcr": folder}, **fields))


@pytest.fixture
def folder(tmp_path):
    (tmp_path / QUESTIONS).write_text(HEADER + ROW)
    (tmp_path / DOCUMENTS).parent.mkdir()
    with zipfile.ZipFile(tmp_path / DOCUMENTS, "w") as archive:
        for name in ("a", "b", "extra"):
            archive.writestr(f"lcr/Legal/acts/{name}.txt", f"Text of {name}.")
    return tmp_path


@needs_shared_data
def test_the_standard_subset_is_the_stated_25():
    assert [int(task.id) for task in load(SHARED_DATA / "aa-lcr")] == [
        *(1, 7, 12, 14, 15, 16, 23, 24, 28, 29, 33, 34, 35),
        *(46, 59, 63, 67, 69, 72, 73, 81, 83, 90, 93, 97),
    ]


@needs_shared_data
def test_all_100_questions_find_their_documents_despite_the_zips_names():
    assert len(load(SHARED_DATA / "aa-lcr", options={"count": 100})) == 100


async def test_the_prompt_lists_the_named_documents_and_the_judge_sees_none(folder):
    (task,) = load(folder, ids=("1",))
    chat = ScriptedChat(Reply("No one."))
    asked = await AaLcr().attempt(task, chat)
    ((message,), _) = chat.requests[0]
    assert message["content"].split("\n\n") == [
        "BEGIN INPUT DOCUMENTS",
        "BEGIN DOCUMENT 1:\nText of b.\nEND DOCUMENT 1",
        "BEGIN DOCUMENT 2:\nText of a.\nEND DOCUMENT 2",
        "END INPUT DOCUMENTS",
        "Use the documents above to answer the question that follows.",
        "START QUESTION",
        "Who won?",
        "END QUESTION",
    ]
    assert (asked.question, asked.key, asked.response) == ("Who won?", "Nobody", "No one.")


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        (QUESTIONS, None, "No such file"),
        (QUESTIONS, b"\xff\xfe", "can't decode"),
        (QUESTIONS, b"id,text\n1,a\n", "row 1 has no question_id"),
        (QUESTIONS, (HEADER + ROW[:20]).encode(), "row 1 has no answer"),
        (QUESTIONS, (HEADER + ROW + ROW).encode(), "row 2 has the question_id of an earlier"),
        (QUESTIONS, (HEADER + ROW.replace("b.txt", "c.txt")).encode(), "lacks 'lcr/Legal/acts/c"),
        (DOCUMENTS, None, "No such file"),
        (DOCUMENTS, b"version https://git-lfs", "not a zip file"),
    ],
)
def test_a_bad_copy_is_refused(folder, name, content, words):
    (folder / name).unlink()
    if content is not None:
        (folder / name).write_bytes(content)
    with pytest.raises(UsageError, match=words):
        load(folder, ids=("1",))


def test_a_damaged_document_is_refused(folder):
    archive = folder / DOCUMENTS
    archive.write_bytes(archive.read_bytes().replace(b"Text of a", b"Text of z"))
    with pytest.raises(UsageError, match="Bad CRC"):
        load(folder, ids=("1",))


def test_an_unknown_version_is_refused(folder):
    with pytest.raises(UsageError, match=r"must be 1\.0 or 1\.1"):
        load(folder, options={"version": 2})
