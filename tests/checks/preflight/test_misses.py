"""How misses add up, on scripted replies."""

import pytest

from pytest_eai.checks.client import Question
from pytest_eai.checks.preflight.misses import Miss, Trial, Weight, attempt, weigh
from pytest_eai.records.reply import Exchange, Reply

# A script has a letter for each reply: a dot is a right one.
WEIGHTS = {"h": Weight.HABIT, "w": Weight.SLIP, "S": Weight.SIGN, "P": Weight.PROOF}
TRIAL = Trial(
    Question([]),
    lambda reply: None if reply.content == "." else Miss(WEIGHTS[reply.content], "missed"),
)


class Scripted:
    def __init__(self, script):
        self.left = list(script)

    async def ask(self, question):
        return Exchange({"sent": True}, Reply(self.left.pop(0)))


@pytest.mark.parametrize(
    ("own", "reference", "status"),
    [
        (".", "", "passed"),
        ("www.", "", "passed"),
        ("wwww", "....", "failed"),
        ("wwww", "...w", "excused"),
        ("wwww", None, "failed"),
        ("hhhh", None, "skipped"),
        ("hhhh", "....", "failed"),
        ("S...", "", "passed"),
        ("S.S", None, "failed"),
        ("SS", "wwwwwwww", "failed"),
        ("SS", ".......S", "excused"),
        ("Swww", "w", "excused"),
        ("P", "w", "failed"),
        ("P", "P", "excused"),
    ],
)
async def test_misses_add_up(own, reference, status):
    client, other = Scripted(own), None if reference is None else Scripted(reference)
    finding = await weigh(await attempt(client, TRIAL), other, "fine")
    assert finding.status == status
    assert (finding.request is not None) == (status == "failed")
    assert not client.left
    assert other is None or not other.left
