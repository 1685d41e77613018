import pytest

from pytest_eai.wire.http.waits import rate_limit_wait


@pytest.fixture(autouse=True)
def _quick_and_direct():
    """Overrides the fixture that shortens the waits."""


@pytest.mark.parametrize(
    ("asked", "tries", "spent", "longest"),
    [
        (None, 0, 0, 0.5),
        (None, 40, 0, 4),
        (None, 40, 5, 16),
        (0, 0, 0, 0.05),
        (0, 40, 0, 1),
        (7, 40, 4, 7),
    ],
)
def test_the_wait_after_a_rate_limit(asked, tries, spent, longest):
    wait = rate_limit_wait(asked, tries=tries, spent=spent)
    assert max(asked or 0, 0.75 * longest) <= wait <= longest
