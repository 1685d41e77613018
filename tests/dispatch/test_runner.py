import asyncio
import pickle

from pytest_eai.dispatch.messages import Setup, Start
from pytest_eai.dispatch.runner import Runner
from pytest_eai.kinds.base import Kind
from pytest_eai.records.attempt import AttemptKey
from pytest_eai.records.endpoint import Endpoint
from pytest_eai.records.settings import Settings
from pytest_eai.records.task import Task


class Endless(Kind):
    name = "endless"

    def __init__(self):
        self.begun = asyncio.Queue()

    def load(self, spec):
        return []

    async def attempt(self, task, chat):
        self.begun.put_nowait(task.id)
        await asyncio.Event().wait()


def start(task):
    return Start(AttemptKey("a", "e", task, 1), "endless", Task(task, []), Settings())


async def test_a_worker_that_is_ending_frees_no_slot_and_starts_nothing():
    kind, sent = Endless(), []
    runner = Runner({"endless": kind}, sent.append)
    endpoint = Endpoint("a", "http://host.invalid/v1", "m")
    runner.receive(Setup({"a": endpoint}, {"endless": pickle.dumps(None)}))
    runner.receive(start("under-way"))
    await kind.begun.get()
    await runner.close()
    runner.receive(start("late"))
    await asyncio.sleep(0)
    assert (sent, kind.begun.empty()) == ([], True)
