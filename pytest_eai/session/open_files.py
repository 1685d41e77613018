"""Each request in flight holds a socket. With none left, replies could not even be stored."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from pytest_eai.records.errors import UsageError

if TYPE_CHECKING:
    from pytest_eai.planning.plan import Plan

OWN_FILES = 64  # pytest's, the store's, the sandbox's and those of imports
FILES_OF_A_WORKER = 4  # its pipes, on the controller
PROBES_AT_ONCE = 64
JUDGE_REQUESTS = 32  # or fewer, unless it has a `concurrency`
ROOMY = 10_240  # the most that macOS grants


def raise_limit(wanted: int = ROOMY) -> int:
    """Returns the limit that then holds. Workers on this machine inherit it."""
    if sys.platform == "win32":
        return sys.maxsize
    import resource

    def finite(limit: int) -> int:
        return sys.maxsize if limit == resource.RLIM_INFINITY else limit

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if finite(soft) < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(wanted, finite(hard)), hard))
    return finite(resource.getrlimit(resource.RLIMIT_NOFILE)[0])


def require_room(plans: Sequence["Plan"], workers: int) -> None:
    targets = [target for plan in plans for target in plan.targets]
    attempts = sum(min(target.concurrency, len(target.attempts)) for target in targets)
    # The controller sends the probes and asks the judge, while the slots keep their connections.
    own = sum(min(target.concurrency, PROBES_AT_ONCE) for target in targets)
    own += max((p.judge.concurrency or JUDGE_REQUESTS for p in plans if p.judge), default=0)
    # A worker keeps idle connections too, so it may hold more than its even share.
    shared = max(own + FILES_OF_A_WORKER * workers, min(attempts, 2 * attempts // (workers or 1)))
    needed = OWN_FILES + len(plans) + (shared if workers else own + attempts)
    if (limit := raise_limit(max(ROOMY, 2 * needed))) < needed:
        raise UsageError(
            f"This run needs about {needed:,} open files, and the system allows {limit:,}. "
            "Raise the hard limit (`ulimit -Hn`, or Docker's --ulimit nofile), "
            "or lower --eai-concurrency."
        )
