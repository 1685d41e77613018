import pytest

from pytest_eai.kinds.exact_answer import ExactAnswer
from pytest_eai.records.reply import Reply
from pytest_eai.records.task import Task
from tests.kinds.scripted import MESSAGES, is_correct, rehearsal_is_correct


async def accepts(key, content="", **fields):
    task = Task("t", MESSAGES, expected=key)
    return await is_correct(ExactAnswer(), task, Reply(content, **fields))


@pytest.mark.parametrize(
    ("key", "content"),
    [
        ("42", "42"),
        ("42", "Six sevens.\nAnswer: 42\n"),
        ("42", "Answer: 41. No, wait.\nAnswer: 42."),
        ("42", "**Answer:** 42"),
        ("42", "**Answer**: **42**."),
        ("42", "**Answer:** **42**"),
        ("42", "**Answer: 42.**"),
        ("42", "Final answer:\n\n`42`"),
        ("New York", "ANSWER:  _new_\xa0 *YORK*"),
        ("1, 2", "Answer: 1,2"),
        ("2*3", "Answer: 2 * 3"),
        ("Zürich", "Answer: Zu\u0308rich"),
        ("Straße", "Answer: STRASSE"),
        ("Acme Inc.", "Answer: Acme Inc"),
        ("*", "Answer: *"),
    ],
)
async def test_case_spacing_emphasis_and_a_full_stop_do_not_matter(key, content):
    assert await accepts(key, content)


@pytest.mark.parametrize(
    ("key", "content"),
    [
        ("42", "Answer: 42\nAnswer: 41"),
        ("42", "It is 42"),
        ("42", "Answer: 42 or 43"),
        ("42", "Answer: -42"),
        ("42", "Answer: 4.2"),
        ("42", "Answer: 42.0"),
        ("42", "Answer: 4 2"),
        ("42", "Answer: 4*2"),
        ("42", "42\nAnswer:"),
        ("5", "Answer: .5"),
        ("userid", "Answer: user_id"),
        ("*", ""),
    ],
)
async def test_anything_else_does(key, content):
    assert not await accepts(key, content)


async def test_an_answer_left_in_the_reasoning_is_wrong():
    assert not await accepts("42", reasoning="Answer: 42")


async def test_a_cut_reply_is_graded_as_it_stands():
    assert await accepts("42", "Answer: 42", cut=True)
    assert not await accepts("42", "Answer: 4", cut=True)


@pytest.mark.parametrize("correct", [True, False])
async def test_a_rehearsal_is_graded_as_asked(correct):
    task = Task("t", MESSAGES, expected="not")
    assert await rehearsal_is_correct(ExactAnswer(), task, correct=correct) is correct
