"""The least that a client can do: stream each task with httpx, and check its answer.

python bare_loop.py URL TASKS_FILE REPEATS IN_FLIGHT
"""

import asyncio
import json
import ssl
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx


async def slot(url: str, tasks: Iterator[dict[str, Any]], context: ssl.SSLContext) -> None:
    # A client for each slot: one shared pool would be slower, and so easier to beat.
    async with httpx.AsyncClient(verify=context, timeout=None) as client:
        for task in tasks:
            body = {"model": "m", "messages": task["messages"], "stream": True}
            pieces = []
            async with client.stream("POST", f"{url}/chat/completions", json=body) as response:
                async for line in response.aiter_lines():
                    if line.startswith("data: {"):
                        for choice in json.loads(line.removeprefix("data: "))["choices"]:
                            pieces.append(choice["delta"].get("content", ""))
            if not "".join(pieces).endswith(task["answer"]):
                raise ValueError(f"The reply to {task['id']} lacks its answer.")


async def main(url: str, tasks_file: str, repeats: str, in_flight: str) -> None:
    tasks = iter([*map(json.loads, Path(tasks_file).read_text().splitlines())] * int(repeats))
    context = httpx.create_ssl_context()
    await asyncio.gather(*(slot(url, tasks, context) for _ in range(int(in_flight))))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
