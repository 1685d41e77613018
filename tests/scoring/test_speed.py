from dataclasses import replace

import pytest

from pytest_eai.records.endpoint import Price
from pytest_eai.records.summary import Speed, Spread
from tests.scoring.runs import attempt, result_of


def test_speed_is_over_replies_and_the_price_over_tasks():
    timed = [
        [replace(attempt(input_tokens=1000, output_tokens=n), first_token_seconds=(n, n + 50))] * 2
        for n in range(1, 51)
    ]
    result = result_of(timed, ["++"] * 50, endpoint_fields={"price": Price(2, 10)})
    assert result.speed == Speed(Spread(50.5, pytest.approx(95.05), 200), None)
    assert result.dollars_per_task == pytest.approx((2 * 1000 + 10 * 25.5) / 1e6)
