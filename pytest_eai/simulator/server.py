"""Serves simulated deployments on loopback."""

import asyncio
import os
import socket
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from aiohttp import web
from aiohttp.typedefs import Handler

from pytest_eai.kinds.loading import LoadedEval
from pytest_eai.records.endpoint import ROUTES
from pytest_eai.records.errors import UsageError
from pytest_eai.records.reply import SIMULATED_HEADER
from pytest_eai.simulator.completion import Refusal
from pytest_eai.simulator.deployment import Deployment
from pytest_eai.simulator.handler import DeploymentHandler, Stats, error_for
from pytest_eai.simulator.model import SimulatedModel
from pytest_eai.simulator.task_lookup import TaskLookup
from pytest_eai.wire.apis import echo

UNNAMED = ""  # the deployment at /v1

_HOST = "127.0.0.1"
_BACKLOG = 4096
_TURNS_TO_ACCEPT = 5  # of the loop, from a new socket to a connection that aiohttp knows
_LARGEST_REQUEST = 256 * 2**20


class Simulator:
    def __init__(self, handlers: Mapping[str, DeploymentHandler], port: int) -> None:
        self._handlers = handlers
        self.port = port

    def url(self, name: str) -> str:
        return f"http://{_HOST}:{self.port}{_base_path(name)}"

    def stats(self, name: str) -> Stats:
        return replace(self._handlers[name].stats)

    def redeploy(self, name: str, deployment: Deployment) -> None:
        """Change how a deployment behaves from the next request on. Its counts go on."""
        self._handlers[name].model.deployment = deployment


@contextmanager
def serve(
    evals: Sequence[LoadedEval], deployments: Mapping[str, Deployment], port: int = 0
) -> Iterator[Simulator]:
    """Serves from a thread of its own until the block ends. Port 0 takes any free one."""
    lookup = TaskLookup(evals)
    handlers = {
        name: DeploymentHandler(SimulatedModel(lookup, deployment, name), name)
        for name, deployment in deployments.items()
    }
    with _listen(port) as listener, _background_loop() as loop:
        runner = asyncio.run_coroutine_threadsafe(_start(handlers, listener), loop).result()
        try:
            yield Simulator(handlers, listener.getsockname()[1])
        finally:
            asyncio.run_coroutine_threadsafe(_stop(runner, listener), loop).result()


def _base_path(name: str) -> str:
    return "/v1" if name == UNNAMED else f"/{name}/v1"


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((_HOST, port), backlog=_BACKLOG)
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise UsageError(f"Cannot listen on port {port}: {reason}. Try another --port.") from error


@contextmanager
def _background_loop() -> Iterator[asyncio.AbstractEventLoop]:
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name="eai-simulator", daemon=True)
    thread.start()
    try:
        yield loop
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


async def _start(
    handlers: Mapping[str, DeploymentHandler], listener: socket.socket
) -> web.AppRunner:
    app = web.Application(client_max_size=_LARGEST_REQUEST, middlewares=[_answer_refusals])
    app.on_response_prepare.append(_mark_simulated)
    for name, handler in handlers.items():
        for route in (*ROUTES.values(), echo.ROUTE):
            app.router.add_post(_base_path(name) + route, handler.complete)
        app.router.add_get(f"{_base_path(name)}/models", handler.models)
        app.router.add_get(f"{_base_path(name)}/stats", handler.counts)
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.05)
    await runner.setup()
    await web.SockSite(runner, listener, backlog=_BACKLOG).start()
    return runner


async def _stop(runner: web.AppRunner, listener: socket.socket) -> None:
    """Closes every connection. aiohttp alone would miss those that are just being accepted."""
    with suppress(NotImplementedError):  # on Windows
        asyncio.get_running_loop().remove_reader(listener)
    for _ in range(_TURNS_TO_ACCEPT):
        await asyncio.sleep(0)
    for connection in runner.server.connections if runner.server else ():
        if connection.transport:
            connection.transport.abort()
    await runner.cleanup()


@web.middleware
async def _answer_refusals(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except Refusal as refusal:
        body = error_for(request, refusal.status, str(refusal))
        return web.json_response(body, status=refusal.status)
    except ConnectionError:
        return web.Response(status=499)  # the client has gone, which is no fault of ours to log


async def _mark_simulated(_: web.Request, response: web.StreamResponse) -> None:
    response.headers[SIMULATED_HEADER] = "1"
