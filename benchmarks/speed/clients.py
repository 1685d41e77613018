"""The three clients, each doing the same work: pytest-eai, a bare httpx loop and inspect-ai."""

import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from benchmarks.speed.endpoint import ANSWER, TASK_MARK, Pace, Traffic, serving
from benchmarks.speed.processes import Command, Cost, NotMeasured, failure, run_to_end
from pytest_eai.records.endpoint import ROUTES, ApiName
from pytest_eai.records.errors import ExitStatus
from pytest_eai.store.store import Store

INSPECT_VERSION = "0.3.298"
HERE = Path(__file__).parent
TASKS_FILE = "tasks.jsonl"


@dataclass(frozen=True)
class Work:
    tasks: int
    repeats: int
    in_flight: int
    workers: int = 0  # pytest's -n
    api: ApiName = "chat"

    @property
    def attempts(self) -> int:
        return self.tasks * self.repeats


Client = Callable[[str, Work, Path], Command]  # from a URL, and a folder that holds the tasks


def pytest_command(*options: str, status: int = 0) -> Command:
    """With only the plugins that a user's installation has, not the development tools'."""
    plugins = entry_points(group="pytest11").names
    others = [f"-pno:{name}" for name in plugins if name != "eai" and not name.startswith("xdist")]
    return Command([sys.executable, "-m", "pytest", *others, *options], status=status)


def measuring_command(*options: str) -> Command:
    """There is no reference, so a whole run ends undecided."""
    return pytest_command("--eai-model=m", *options, status=ExitStatus.UNDECIDED)


def pytest_eai(url: str, work: Work, folder: Path) -> Command:
    entry = {"name": "speed", "kind": "exact-answer", "file": TASKS_FILE, "repeats": work.repeats}
    (folder / "suite.yaml").write_text(json.dumps({"name": "s", "version": "1", "evals": [entry]}))
    endpoints = {"loop": {"base_url": url + ROUTES[work.api]}}
    config = {"models": {"m": {"suite": "suite.yaml", "endpoints": endpoints}}}
    (folder / "endpoints.yaml").write_text(json.dumps(config))
    return measuring_command(f"--eai-concurrency={work.in_flight}", f"-n{work.workers}")


def bare_loop(url: str, work: Work, folder: Path) -> Command:
    script = shutil.copy(HERE / "bare_loop.py", folder)
    return Command(
        [sys.executable, script, url, TASKS_FILE, f"{work.repeats}", f"{work.in_flight}"]
    )


def inspect_ai(url: str, work: Work, folder: Path) -> Command:
    shutil.copy(HERE / "inspect_task.py", folder)
    options = (
        f"--model openai-api/mock/m -M stream=true --max-connections {work.in_flight} "
        f"--display none --epochs {work.repeats}"
    )
    return Command(
        [_inspect_program(), "eval", "inspect_task.py", *options.split()],
        {"MOCK_BASE_URL": url, "MOCK_API_KEY": "none", "XDG_DATA_HOME": str(folder)},
    )


@cache
def _inspect_program() -> Path:
    environment = user_cache_path("pytest-eai") / "benchmarks" / f"inspect-ai-{INSPECT_VERSION}"
    installed = environment / "installed"
    with FileLock(f"{environment}.lock"):
        if not installed.exists():
            _install_inspect(environment)
            installed.touch()
    return environment / "bin" / "inspect"


def _install_inspect(environment: Path) -> None:
    print(f"Installing inspect-ai in {environment}", file=sys.stderr)
    pip = [str(environment / "bin" / "python"), "-m", "pip", "install", "--quiet"]
    for step in (
        [sys.executable, "-m", "venv", "--clear", str(environment)],
        [*pip, f"inspect-ai=={INSPECT_VERSION}", "openai"],
    ):
        done = subprocess.run(["nice", *step], capture_output=True, text=True, check=False)
        if done.returncode:
            raise NotMeasured(f"Cannot install inspect-ai:\n{done.stderr[-2000:]}")


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="eai-speed-") as name:
        yield Path(name)


@contextmanager
def prepared(client: Client, work: Work, pace: Pace) -> Iterator[tuple[Command, Path, Traffic]]:
    with scratch() as folder, serving(pace) as traffic:
        with (folder / TASKS_FILE).open("w") as file:
            for number in range(work.tasks):
                prompt = f"{TASK_MARK} {number}: what is six times seven? End with `Answer: N`."
                messages = [{"role": "user", "content": prompt}]
                task = {"id": f"t{number}", "messages": messages, "answer": ANSWER}
                print(json.dumps(task), file=file)
        yield client(traffic.url, work, folder), folder, traffic


def measure(client: Client, work: Work, pace: Pace) -> tuple[Cost, Traffic]:
    with prepared(client, work, pace) as (command, folder, traffic):
        cost = run_to_end(command, folder)
        if traffic.answered != work.attempts:
            what = f"{client.__name__} took {traffic.answered} replies, not {work.attempts}"
            raise failure(what, folder)
        if client is pytest_eai:
            require_stored(folder, work.attempts, "correct")
    return cost, traffic


def require_stored(folder: Path, attempts: int, *outcomes: str) -> None:
    with closing(Store(folder / ".eai", create=False)) as store:
        [endpoint] = store.load(1).endpoints
    if (found := sum(result.outcome in outcomes for result in endpoint.results)) != attempts:
        raise failure(f"{found} of {attempts} attempts are {' or '.join(outcomes)}", folder)
