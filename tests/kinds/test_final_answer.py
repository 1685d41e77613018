import pytest

from pytest_eai.kinds.final_answer import answer_value, gives_answer

RIGHT = {
    "1234": [
        r"\boxed{1,234}",
        "**1234**",
        "The answer is 1234.",
        r"So: $$\boxed{1{,}234}$$",
        "Answer: 1\u202f234",
        "<answer>1234</answer>",
        "<answer>\nAnswer: 1234</answer>",
        "617 * 2 = 1234\n#### 1234",
        "### Final Answer\n\n\\[\n1234\n\\]",
        "Answer:\n```text\n1234\n```",
        '{"answer": 1234}',
        "Answer: 1.234e3",
    ],
    "18": [
        "**Answer:** $18.00",
        "**Answer: 18 dollars**",
        "Answer: 18 (9 eggs at $2)",
        "Answer: 9 * 2 = 18",
        "Answer: 18 cm^2",
        r"\boxed{\$18 \text{ a day}}",
        "Answer: 17\nWait, the final answer is 18.",
        "Answer: 18\n\nThe answer is found by doubling 9.",
        "#### Step 2\nShe sells 9 eggs and so makes $18 a day.",
        "She makes **$18** in 1 day.",
        "Answer: 18, because 9 eggs sell at $2.",
        "Answer: 18!",
    ],
    "C": ["Answer: (C)", "C", "**c**", "Answer: C) Paris", r"\boxed{\text{C}}", "It is **C**."],
    "-5": ["Answer: \u22125", "Answer: -$5", "Answer: $-5$", "x = -5"],
    "0.5": [r"\boxed{\dfrac{1}{2}}", "Answer: 1/2", "Answer: .50", "Answer: 50%"],
    "2.5": [r"\boxed{2\frac12}", "Answer: 2 1/2"],
    "1,500,000": ["Answer: 1.5 million", r"Answer: 1.5 \times 10^{6}"],
    "25%": ["Answer: 25", r"\boxed{25\%}"],
    "3": ["Answer: three"],
    "007": ["Answer: 007"],
    "Paris": ['Answer: "paris".', "It is **Paris**.", "Answer: Paris (France)", "Hm.\nParis"],
    "St. Louis": ["The answer is St. Louis."],
    "a\nb": ["Answer:\na\nb"],
    r"\frac{\sqrt{3}}{2}": [r"\boxed{\frac{\sqrt{3}}{2}}"],
    "*": ["*", "Answer: *"],
}
WRONG = {
    "1234": ["12345", "Answer: 1.234", "Answer: 12,34", "Answer: A1234", r"\boxed{1234", ""],
    "18": [
        "Answer: 180",
        "Answer: 18.5",
        "Answer: -18",
        "Answer: 18 or 19",
        "Answer: 17, 18",
        "Answer: not 18",
        "Answer: 18 million",
        "Answer: 18/5",
        "It could be 18.\nAnswer: 20",
        "18 18 17 18",
        "Answer:",
    ],
    "2": [r"\boxed{2\pi}", r"\boxed{\sqrt{2}}", "Answer: 2^3", "Answer: x^2", "Answer: 2/0"],
    "C": ["Answer: (B)", "Answer: C or D", "Answer: (C), (D)", "Answer: Cat", "It is not **C**."],
    "A": ["Answer: A dog"],
    "-5": ["Answer: 5", "Answer: 10-5"],
    "25%": ["Answer: 0.25%"],
    "007": ["Answer: 7"],
    "9007199254740993": ["Answer: 9007199254740992"],
    "Paris": ["Answer: Paris or Rome", "Answer: not **Paris**", "**Rome** and **Paris**"],
    "*": [""],
}


def cases(table):
    return [(key, reply) for key, replies in table.items() for reply in replies]


@pytest.mark.parametrize(("key", "reply"), cases(RIGHT))
def test_the_final_answer_is_found_however_it_is_wrapped(key, reply):
    assert gives_answer(reply, key)


@pytest.mark.parametrize(("key", "reply"), cases(WRONG))
def test_another_answer_or_a_hedge_is_wrong(key, reply):
    assert not gives_answer(reply, key)


@pytest.mark.parametrize("loop", ["1", "1 ", "{", r"\boxed{", "*", "Answer: ", "1,000,", "\n"])
def test_a_reply_that_loops_is_wrong(loop):
    assert not any(gives_answer(loop * 100_000, key) for key in ("7", "C", "Paris"))


def test_marked_answers_have_one_spelling_and_sentences_have_none():
    assert answer_value(r"\boxed{1,234}") == answer_value("**Answer:** $1234.00") == "1234"
    assert answer_value("Answer: (C)") == answer_value("The answer is C.")
    assert answer_value("Answer: 12") != answer_value("Answer: 13")
    assert answer_value("The answer is that it depends on your plan.") is None
    assert answer_value("Hello, I have 2 ideas.") is None
