"""vLLM's API server, with its engine core replaced. It takes the options of `vllm serve`."""

# mypy: disable-error-code="import-not-found"

import asyncio
import sys
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
from vllm.entrypoints.launchers.api_server import entry
from vllm.platforms.cpu import CpuPlatform
from vllm.v1.engine import EngineCoreOutput, EngineCoreOutputs, FinishReason
from vllm.v1.engine.core_client import EngineCoreClient
from vllm.v1.outputs import LogprobsLists
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager
from vllm.v1.structured_output.backend_xgrammar import XgrammarBackend

from local.scripted.engine import stand_in


class Core:
    """Stands in for EngineCoreClient."""

    engine_ranks_managed = (0,)
    resources = SimpleNamespace(engine_dead=False, stop_requested=False)

    def __init__(self, *, vllm_config: Any, renderer: Any, **_: object) -> None:
        self._stand_in = stand_in.StandIn(renderer.tokenizer)
        self._structured = StructuredOutputManager(vllm_config)
        compiler = self._stand_in.grammars.compiler
        self._backend = SimpleNamespace(
            compiler=compiler,
            full_vocab_compiler=compiler,
            disable_any_whitespace=vllm_config.structured_outputs_config.disable_any_whitespace,
            num_speculative_tokens=0,
            vocab_size=0,
        )
        self._running: dict[str, Iterator[Any]] = {}
        self._busy = asyncio.Event()

    async def add_request_async(self, sent: Any) -> None:
        request, params = Request.from_engine_core_request(sent, None), sent.sampling_params
        grammar = None
        if structured := request.structured_output_request:
            key = structured.structured_output_key
            grammar = XgrammarBackend.compile_grammar(self._backend, *key).ctx
        tokens = await self._stand_in.generate(
            sent.prompt_token_ids,
            params.temperature,
            params.seed,
            grammar,
            lambda reply: self._structured._get_constraint_bounds(request, reply).grammar_start,
        )
        self._running[sent.request_id] = _steps(sent.request_id, params, tokens)
        self._busy.set()

    async def get_output_async(self) -> Any:
        await self._busy.wait()
        await asyncio.sleep(stand_in.STEP_SECONDS)
        outputs = [next(steps) for steps in self._running.values()]
        await self.abort_requests_async([each.request_id for each in outputs if each.finished])
        return EngineCoreOutputs(outputs=outputs)

    async def abort_requests_async(self, request_ids: list[str]) -> None:
        for request_id in request_ids:
            self._running.pop(request_id, None)
        if not self._running:
            self._busy.clear()

    async def get_supported_tasks_async(self) -> tuple[str, ...]:
        return ("generate",)

    async def reset_mm_cache_async(self) -> None:
        pass

    def shutdown(self, timeout: float | None = None) -> None:
        pass


def _steps(request_id: str, params: Any, tokens: list[int]) -> Iterator[Any]:
    ends = {params.eos_token_id, *(params.stop_token_ids or ())}
    end = next((count for count, token in enumerate(tokens, 1) if token in ends), len(tokens))
    tokens = tokens[: min(end, params.max_tokens)]
    for start in range(0, len(tokens), stand_in.TOKENS_PER_STEP):
        output = EngineCoreOutput(request_id, tokens[start : start + stand_in.TOKENS_PER_STEP])
        if params.logprobs is not None:
            output.new_logprobs = _logprobs(output.new_token_ids, params.logprobs)
        if start + stand_in.TOKENS_PER_STEP >= len(tokens):
            output.finish_reason = FinishReason.STOP if len(tokens) == end else FinishReason.LENGTH
            if len(tokens) == end and tokens[-1] != params.eos_token_id:
                output.stop_reason = tokens[-1]
        yield output


def _logprobs(tokens: list[int], count: int) -> Any:
    """Each row has the sampled token, then the likeliest ones."""
    rows = [stand_in.likeliest(token, max(count, 1)) for token in tokens]
    ids, values = (np.array([row[n][:1] + row[n][:count] for row in rows]) for n in (0, 1))
    return LogprobsLists(ids, values, np.ones(len(tokens), dtype=int))


if __name__ == "__main__":
    sys.argv[1:] = stand_in.prepare(sys.argv[1:])
    CpuPlatform.check_and_update_config = lambda *_: None  # it asks for kernels
    EngineCoreClient.make_async_mp_client = Core
    entry.main()
