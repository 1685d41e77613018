"""Finds the most output that an endpoint lets a request ask for. A prompt is never shortened."""

from dataclasses import replace

from pytest_eai.records.settings import Fallback, Settings
from pytest_eai.wire import limits
from pytest_eai.wire.errors.request_error import RequestError
from pytest_eai.wire.errors.sizes import SizeLimit
from pytest_eai.wire.negotiation.fallbacks import OUTPUT, with_fallback
from pytest_eai.wire.negotiation.variants import DeadEnd, Variant, VariantSender

_PRECISION = 1 / 64  # of a search with no numbers to go by


class OutputLimitSearch:
    def __init__(self, variants: VariantSender) -> None:
        self._variants = variants
        self._negotiating = variants.negotiating

    async def shrink(self, variant: Variant, refusal: RequestError) -> Variant:
        """The next variant to try after a refusal about size."""
        size = refusal.size or SizeLimit("window")
        asked = self._variants.asked(variant)
        smaller = replace(variant, output=limits.SMALL_OUTPUT)
        if size.on == "output" and size.limit and size.limit < asked:
            smaller = Variant(self._capped(variant.settings, size.limit, refusal))
        elif size.on == "window" and size.limit:
            settings = self._windowed(variant.settings, size.limit, refusal)
            rooms = [room for room in _rooms(size.limit, size.prompt_tokens) if room < asked]
            if rooms:
                smaller = Variant(settings, rooms[0])
            elif self._negotiating and self._variants.asked(Variant(settings)) < asked:
                smaller = Variant(settings)
            else:
                smaller = smaller.using(settings)
        if size.prompt_overflows or not 0 < self._variants.asked(smaller) < asked:
            raise DeadEnd(await self._variants.outcome(variant))
        return smaller

    async def grow(self, small: Variant) -> Variant:
        """From a variant that was accepted with a small output, to the most that is."""
        full = Variant(small.settings)
        refusal = await self._variants.refusal(full)
        if refusal is None:
            return full
        size = refusal.size
        if size and size.on == "output" and size.limit and size.limit < self._variants.asked(full):
            return await self.grow(small.using(self._capped(small.settings, size.limit, refusal)))
        reply = (await self._variants.outcome(small)).reply
        prompt_tokens = reply.usage.prompt_tokens if reply else None
        too_much = self._variants.asked(full)
        for room in _rooms(small.settings.context_window, prompt_tokens):
            if room < too_much:
                if await self._accepts(small, room, in_earnest=True):
                    return replace(small, output=room)
                too_much = room
        most = await self._search(small, too_much)
        # Once a tiny prompt has been given more, it must be this prompt that leaves no room.
        on_output = size.on == "output" if size else self._negotiating
        if on_output:
            return Variant(self._capped(small.settings, most, refusal))
        if prompt_tokens is None and self._negotiating:
            prompt_tokens = 0  # near enough for a probe, and it spares each task this search
        if prompt_tokens is None or (size and size.on == "window" and size.limit):
            return replace(small, output=most)
        return Variant(self._windowed(small.settings, prompt_tokens + most, refusal), most)

    async def _search(self, variant: Variant, too_much: int) -> int:
        """Downwards first, since a refusal is free, and by powers of two, which most limits are."""
        fits = 1 << ((too_much - 1).bit_length() - 1)
        while fits > limits.SMALL_OUTPUT and not await self._accepts(variant, fits):
            too_much, fits = fits, fits // 2
        if self._negotiating and not await self._accepts(variant, fits + 1):
            return fits
        while too_much - fits > max(1, fits * _PRECISION):
            middle = _round_between(fits, too_much)
            if await self._accepts(variant, middle):
                fits = middle
            else:
                too_much = middle
        return fits

    async def _accepts(self, variant: Variant, output: int, *, in_earnest: bool = False) -> bool:
        trial = replace(variant, output=output)
        return await self._variants.refusal(trial, in_earnest=in_earnest) is None

    def _capped(self, settings: Settings, limit: int, refusal: RequestError) -> Settings:
        wanted = str(settings.max_output_tokens)
        fallback = Fallback(OUTPUT, wanted, str(limit), self._variants.words(refusal))
        return with_fallback(replace(settings, max_output_tokens=limit), fallback)

    def _windowed(self, settings: Settings, window: int, refusal: RequestError) -> Settings:
        settings = replace(settings, context_window=window)
        if window < (settings.max_output_tokens or 0):
            return self._capped(settings, window, refusal)
        return settings


def _rooms(window: int | None, prompt_tokens: int | None) -> list[int]:
    """What the window leaves, then a little less: some servers round, or keep a token spare."""
    if window is None or prompt_tokens is None:
        return []
    room = window - prompt_tokens
    rooms = (room, room - 1, room - 16 - prompt_tokens // 50)
    return [room for room in rooms if room > limits.SMALL_OUTPUT]


def _round_between(low: int, high: int) -> int:
    """Near the middle, and in thousands where there is room: so are the other limits."""
    middle = (low + high) // 2
    thousands = round(middle, -3)
    return thousands if low < thousands < high else middle
