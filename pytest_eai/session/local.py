"""Without xdist: runs the user's own tests, then each attempt's item as its result comes."""

import threading

import pytest

from pytest_eai.session.fixtures import tests_in
from pytest_eai.session.items import Collection, ResultItem
from pytest_eai.session.measuring import Measuring


class LocalLoop:
    def __init__(self, measuring: Measuring, collection: Collection) -> None:
        self._measuring = measuring
        self._collection = collection

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        if session.config.pluginmanager.has_plugin("dsession"):
            return None
        if session.testsfailed and not session.config.option.continue_on_collection_errors:
            raise session.Interrupted("the tests could not be collected")
        news = threading.Event()
        self._measuring.begin([item.nodeid for item in session.items], tests_in(session), news.set)
        self._run_own_tests(session)
        self._run_attempts(news)
        return True

    def _run_own_tests(self, session: pytest.Session) -> None:
        tests = [item for item in session.items if not isinstance(item, ResultItem)]
        for test, following in zip(tests, [*tests[1:], None], strict=False):
            _run_item(test, following)

    def _run_attempts(self, news: threading.Event) -> None:
        for dispatcher in self._measuring.dispatchers.values():
            dispatcher.add_local_worker()
        self._measuring.start()
        is_over = False
        while not is_over:
            news.wait()
            news.clear()
            is_over, conclusions = self._measuring.take_news()
            for conclusion, _ in conclusions:
                _run_item(self._collection.deliver(conclusion), None)


def _run_item(item: pytest.Item, following: pytest.Item | None) -> None:
    session = item.session
    item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
    if session.shouldfail:
        raise session.Failed(session.shouldfail)
    if session.shouldstop:
        raise session.Interrupted(session.shouldstop)
