"""SGLang's API server and detokenizer, with its scheduler replaced. It takes SGLang's options."""

# mypy: disable-error-code="import-not-found"

import local.scripted.engine.absent_kernels  # noqa: F401

# isort: split
import asyncio
import sys
from array import array
from typing import Any

import msgspec
from sglang.srt.constrained.base_grammar_backend import InvalidGrammarObject
from sglang.srt.constrained.xgrammar_backend import XGrammarGrammarBackend
from sglang.srt.entrypoints import engine, http_server
from sglang.srt.managers.detokenizer_manager import DetokenizerManager
from sglang.srt.managers.incremental_detokenize import build_detokenize_header
from sglang.srt.managers.io_struct import BatchTokenIDOutput, RequestOutputStats
from sglang.srt.managers.req import Req
from sglang.srt.parser.reasoning_parser import ReasoningParser
from sglang.srt.sampling.sampling_params import get_request_reasoning_in_grammar
from sglang.srt.server_args import prepare_server_args

from local.scripted.engine import stand_in

_GRAMMARS = {
    "json_schema": "dispatch_json",
    "regex": "dispatch_regex",
    "ebnf": "dispatch_ebnf",
    "structural_tag": "dispatch_structural_tag",
}


class Scheduler:
    """Takes the tokenizer manager's requests, and answers through the real detokenizer."""

    def __init__(self, manager: Any, args: Any, ports: Any) -> None:
        self._manager, self._tokenizer = manager, manager.tokenizer
        self._stand_in = stand_in.StandIn(self._tokenizer)
        DetokenizerManager.init_ipc_channels = lambda *_: None
        self._detokenizer = DetokenizerManager(args, ports)
        self._backend = object.__new__(XGrammarGrammarBackend)
        self._backend.grammar_compiler = self._stand_in.grammars.compiler
        self._backend.any_whitespace, self._backend.max_whitespace_cnt = True, None
        self._backend._from_context = lambda grammar, *_: grammar
        self._think_end, self._lookahead = None, None
        if args.reasoning_parser:
            detector = ReasoningParser(args.reasoning_parser, tokenizer=self._tokenizer).detector
            self._think_end = detector.get_think_end_token_ids(self._tokenizer)
            self._lookahead = detector.get_think_end_lookahead_id(self._tokenizer)
        self._running: dict[str, asyncio.Task[None]] = {}

    async def send(self, sent: Any) -> None:
        params = sent.sampling_params
        room = self._manager.max_req_len - len(sent.input_ids)
        limit = room if params.max_new_tokens is None else params.max_new_tokens
        params.max_new_tokens = max(0, min(limit, room))
        whole_turn = params.ebnf_full_assistant or get_request_reasoning_in_grammar(
            params.custom_params
        )
        tokens = await self._stand_in.generate(
            sent.input_ids,
            0 if params.top_k == 1 else params.temperature,  # how SGLang spells temperature 0
            params.sampling_seed,
            self._grammar(params),
            lambda reply: 0 if whole_turn else self._reasoning_tokens(sent, reply),
        )
        task = self._running[sent.rid] = asyncio.create_task(self._stream(sent, tokens))
        task.add_done_callback(lambda _: self._running.pop(sent.rid))

    def abort(self, rid: str = "", abort_all: bool = False) -> None:
        if task := self._running.get(rid):
            task.cancel()

    def _grammar(self, params: Any) -> Any:
        for name, method in _GRAMMARS.items():
            if text := getattr(params, name):
                grammar = getattr(self._backend, method)(text)
                if isinstance(grammar, InvalidGrammarObject):
                    raise ValueError(f"Failed to compile {name}: {grammar.error_message}")
                return grammar
        return None

    def _request(self, sent: Any) -> Any:
        request = Req(sent.rid, "", sent.input_ids, sent.sampling_params)
        request.tokenizer = self._tokenizer
        request.eos_token_ids = self._manager.model_config.hf_eos_token_id
        request.vocab_size = self._manager.model_config.vocab_size
        return request

    def _reasoning_tokens(self, sent: Any, tokens: list[int]) -> int:
        if not (sent.require_reasoning and self._think_end):
            return 0
        request = self._request(sent)
        request.update_reasoning_tokens(tokens, self._think_end, self._lookahead)
        return int(request.reasoning_tokens)

    async def _stream(self, sent: Any, tokens: list[int]) -> None:
        request, reasoning, done = self._request(sent), self._reasoning_tokens(sent, tokens), 0
        tokens = [*tokens, self._tokenizer.eos_token_id]
        while not request.finished():
            at = len(request.output_ids)
            step = tokens[at : at + stand_in.TOKENS_PER_STEP]
            request.output_ids.extend(step)
            request.update_finish_state(len(step))
            if request.finished() or (sent.stream and not request.check_match_stop_str_prefix()):
                await asyncio.sleep(stand_in.STEP_SECONDS)
                output = _output(sent, request, done, reasoning)
                done = output.completion_tokens[0]
                text = self._detokenizer.handle_batch_token_id_out(output)
                await self._manager._handle_batch_output(text)


def _output(sent: Any, request: Any, done: int, reasoning: int) -> Any:
    """The tokens after the first `done`, as a batch of one."""
    tokens = request.output_ids_through_stop
    new = array("q", tokens[done:])
    stats = _filled(RequestOutputStats, 0, prompt_tokens=len(sent.input_ids))
    fields = {
        "rids": [sent.rid],
        "finished_reasons": [request.finished_reason and request.finished_reason.to_json()],
        "output_ids_flat": new,
        "output_ids_offsets": [0, len(new)],
        "detokenize_headers": None if done else [build_detokenize_header(request)],
        "reasoning_tokens": [min(reasoning, len(tokens))],
        "completion_tokens": [len(tokens)],
        "request_stats": [
            msgspec.structs.replace(stats, cached_tokens_details=None, time_stats=None)
        ],
    }
    if sent.return_logprob:
        rows = [stand_in.likeliest(token, max(sent.top_logprobs_num, 1)) for token in new]
        fields |= {
            "output_token_logprobs_idx": [list(new)],
            "output_token_logprobs_val": [[values[0] for _, values in rows]],
            "output_top_logprobs_idx": [[ids for ids, _ in rows]],
            "output_top_logprobs_val": [[values for _, values in rows]],
        }
    return _filled(BatchTokenIDOutput, None, **fields)


def _filled(struct: Any, blank: object, **given: object) -> Any:
    names = struct.__struct_fields__
    return struct(**dict.fromkeys(names, blank) | given)


def main() -> None:
    args = prepare_server_args(stand_in.prepare(sys.argv[1:]))
    args.resolve_once()
    engine.publish(args, role="tokenizer")
    ports = engine.PortArgs.init_new(args)
    manager, templates = engine.init_tokenizer_manager(args, ports)
    # As the scheduler reports them when its cache has room for the whole window.
    manager.max_req_len = manager.model_config.context_len
    manager.max_req_input_len = manager.max_req_len - 6
    scheduler = Scheduler(manager, args, ports)
    manager._send_one_request, manager.abort_request = scheduler.send, scheduler.abort
    http_server._setup_and_run_http_server(args, manager, templates, ports, [{}], None)


if __name__ == "__main__":
    main()
