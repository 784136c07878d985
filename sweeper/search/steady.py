"""A queueing estimate of what a replay will find, for many deployments at once.

Each field and variable is a column with one row a deployment. Times are milliseconds, and rates are requests a
millisecond. Nothing here is reported: it only decides what is replayed.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sweeper.search.demand import LEVELS, Demand, bracket
from sweeper.search.profiles import BATCHES, TOKENS
from sweeper.space.domains import Floats, Ints


@dataclass(frozen=True)
class Pool:
    """The workers that compute prompts, or those that decode. Aggregated workers are both."""

    kinds: Ints
    ranks: Floats  # over all replicas
    attention_data: Floats
    stages: Floats
    token_budget: Floats
    sequences: Floats
    kv_tokens: Floats
    kv_overhead: Floats  # tokens that a request holds beyond its own


@dataclass(frozen=True)
class Fleet:
    steps: Floats  # Profiles.steps
    prefill: Pool
    decode: Pool
    shared: Floats  # 1 where one pool does both
    mixes: Floats  # 1 where a step with prompts decodes too
    affine: Floats  # 1 where the router sends a prompt to its prefix
    balanced: Floats  # 1 where the router sees the load
    caches: Floats  # 1 where prefixes are cached
    transfer_ms: Floats  # for a token
    tokens_per_step: float


@dataclass(frozen=True)
class Estimate:
    rate: Floats  # completed, over the whole run
    capacity: Floats  # the highest rate that could be kept up
    ttft: Floats  # ladders, with one column for each of LEVELS
    tpot: Floats
    step_ms: Floats  # of a step that only decodes
    batch: Floats
    prefill_use: Floats
    slot_use: Floats
    kv_use: Floats
    step_tokens: Floats  # the most prompt tokens that a step will compute
    first_wave: Floats
    reuse: Floats


def estimate(fleet: Fleet, demand: Demand, load: Floats) -> Estimate:
    """`load` is in the traffic's own unit: clients, a rate a second, or a speed-up."""
    prefill, decode = fleet.prefill, fleet.decode
    count, span = demand.volume(load)
    scattered = np.where(fleet.affine, 1.0, prefill.ranks)
    reuse = np.minimum(fleet.caches * demand.reuse(scattered, 0.7 * prefill.kv_tokens * prefill.ranks), 0.99)
    prompt = demand.input * (1 - reuse)
    steps = max(demand.output / fleet.tokens_per_step, 1.0)
    kv_slots = np.maximum(decode.kv_tokens / (demand.context + decode.kv_overhead), 1.0)
    slots = np.minimum(np.minimum(decode.sequences, decode.token_budget), kv_slots)

    # Prompts are batched as far as the settings allow when they queue, and hardly at all when they do not.
    crowd = np.ceil((load if demand.closed else count) / prefill.ranks)
    together = np.minimum(np.minimum(prefill.sequences, crowd), np.maximum(prefill.kv_tokens / demand.input, 1))
    full = np.minimum(prefill.token_budget, together * prompt)
    single = np.minimum(prefill.token_budget, prompt)
    idle = fleet.steps[decode.kinds, 0, 0]
    decoding = _Curve(BATCHES[1:] * decode.stages[:, None], idle[:, 1:])
    stall_full, busy_full = _prompt_cost(fleet, full, prompt, 1.0)
    stall_single, busy_single = _prompt_cost(fleet, single, prompt, demand.lockstep)

    def carried(stall: Floats) -> _Curve:
        """A decode rank's rate by its batch."""
        return _Curve(decoding.x, np.maximum.accumulate(decoding.x / (steps * decoding.y + decoding.x * stall), axis=1))

    top = _Curve(decoding.x, busy_full).at(slots)
    prefill_capacity = prefill.ranks / top
    capacity = np.minimum(carried(stall_full).at(slots) * decode.ranks, prefill_capacity)
    batching = demand.lockstep if demand.closed else np.clip(count / span / prefill_capacity, 0, 1)[:, None] ** 3
    if demand.closed and not demand.lockstep > 0.5:
        batching = np.clip(load / decode.ranks / slots, 0, 1)[:, None] * 0.5
    stall = stall_single + (stall_full - stall_single) * batching
    busy = _Curve(decoding.x, busy_single + (busy_full - busy_single) * batching)
    rates = carried(stall)
    handover = fleet.transfer_ms * prompt

    if demand.closed:
        clients = np.minimum(load, count)
        away = busy.y + handover[:, None] + demand.think_ms
        wanted = _Curve(decoding.x + rates.y * away, decoding.x).at(clients / decode.ranks, through_zero=True)
        rate = np.minimum(rates.at(np.minimum(wanted, slots), through_zero=True) * decode.ranks, capacity)
    else:
        rate = count / span
    inverse = _Curve(rates.y, rates.x)
    free_batch = inverse.at(rate / decode.ranks, through_zero=True)
    if not demand.closed:
        wanted = free_batch = np.minimum(free_batch, count / decode.ranks)
    batch = np.minimum(free_batch, slots)
    service = busy.at(batch)
    use = rate * service / prefill.ranks
    step_ms = decoding.at(np.maximum(batch, 1))
    stalls = _Curve(decoding.x, stall)
    servers = np.where(fleet.balanced, np.minimum(prefill.ranks * 2 - 1, 64), prefill.ranks)
    own = _Curve(decoding.x, busy_single).at(batch)
    sojourns = demand.sojourns(servers, np.minimum(use, 0.9) if demand.closed else use)
    ttft = sojourns * service[:, None] + (own - service + handover + step_ms * (1.5 - fleet.shared))[:, None]

    if demand.closed:
        convoy = np.maximum(full / prompt, 1) * service * np.where(crowd > 1, 1 + 0.5 * fleet.shared, 1)
        ttft += demand.lockstep * ((convoy + handover + step_ms * (1.5 - fleet.shared))[:, None] - ttft)
        others = np.maximum(batch - np.maximum(demand.lockstep * full / prompt, 1), 0)
        tpot = (step_ms + others * stalls.at(batch) / steps)[:, None] * (1 + (1.01 - demand.lockstep) * _SPREAD)
        queued = (clients - batch * decode.ranks) / rate - service - handover - demand.think_ms
        ttft += np.maximum(queued - np.maximum(ttft[:, 1] - service, 0), 0)[:, None] * np.minimum(LEVELS * 2, 1)
        first_wave = clients / count
        drain = np.maximum(crowd * top, np.maximum(clients - slots * decode.ranks, 0) / capacity)
        ttft = _with_first_wave(ttft, own + handover + step_ms, drain + handover + step_ms, first_wave)
        life = steps * step_ms
        duration = count / rate + (1 - fleet.shared) * np.minimum(drain, life) + (1 - demand.lockstep) * life
    else:
        first_wave = np.zeros_like(rate)
        bursts = demand.bursts(decode.ranks, np.maximum(batch, 0.25))
        # A burst slows the batch, which then meets more of it; the mean's feedback is already in `batch`.
        met = np.column_stack([inverse.at(rate / decode.ranks * level, through_zero=True) for level in bursts.T])
        met = np.minimum(met, np.minimum(batch[:, None] * np.maximum(bursts, 1) ** 2, slots[:, None] - 1))
        tpot = np.column_stack([decoding.at(1 + level) + level * stalls.at(1 + level) / steps for level in met.T])
        backlog = demand.sojourns(decode.ranks, rate / capacity) - demand.sojourns(decode.ranks, 0 * rate)
        spare = (slots * (1 - np.minimum(rate / capacity, 1)))[:, None]
        overflow = np.where(
            (wanted < slots)[:, None],
            backlog - np.maximum(spare, (slots - batch)[:, None] / 2),
            backlog - slots[:, None] / 2,
        )
        ttft = np.maximum(ttft, overflow * (decode.ranks / capacity)[:, None])
        last = float(demand.output_ladder[3]) / fleet.tokens_per_step * step_ms
        duration = np.maximum(span + ttft[:, 1], count / capacity - 0.5 * last) + last

    return Estimate(
        rate=count / duration,
        capacity=capacity,
        ttft=np.maximum.accumulate(np.maximum(ttft, 1e-3), axis=1),
        tpot=np.maximum.accumulate(np.maximum(tpot / fleet.tokens_per_step, 1e-3), axis=1),
        step_ms=step_ms / fleet.tokens_per_step,
        batch=batch,
        prefill_use=use,
        slot_use=wanted / decode.sequences,
        kv_use=wanted / kv_slots,
        step_tokens=np.minimum(prefill.token_budget, together * float(demand.inputs.max())),
        first_wave=first_wave,
        reuse=reuse,
    )


_SPREAD = np.array([-0.3, 0.0, 0.05, 0.1, 0.15, 0.25, 0.4])


class _Curve:
    """A rising piecewise-linear function for each row."""

    def __init__(self, x: Any, y: Any) -> None:
        self.x, self.y = np.broadcast_arrays(x, y)

    def at(self, wanted: Floats, through_zero: bool = False) -> Floats:
        """Constant beyond the ends, or with `through_zero` proportional below the first."""
        rows = np.arange(len(wanted))
        index = np.clip((self.x <= wanted[:, None]).sum(axis=1) - 1, 0, self.x.shape[1] - 2)
        low, value = self.x[rows, index], self.y[rows, index]
        way = np.clip((wanted - low) / np.maximum(self.x[rows, index + 1] - low, 1e-30), 0, 1)
        value = value + way * (self.y[rows, index + 1] - value)
        return np.asarray(value * np.minimum(wanted / self.x[:, 0], 1) if through_zero else value)


def _prompt_cost(fleet: Fleet, tokens: Floats, prompt: Floats, synchrony: float) -> tuple[Floats, Floats]:
    """By batch: how long one prompt holds up its rank's decoding, and how long it keeps the rank from the next.

    Attention-DP ranks step together, so prompts that do not coincide are each paid for by all.
    """
    pool = fleet.prefill
    row, way = bracket(TOKENS, tokens)
    ranks = pool.attention_data[:, None]
    joined = 1 + (ranks - 1) * max(synchrony, 0.3)
    alone, everywhere = (
        fleet.steps[pool.kinds, side, row] * (1 - way[:, None]) + fleet.steps[pool.kinds, side, row + 1] * way[:, None]
        for side in (0, 1)
    )
    step = alone + (everywhere - alone) * max(synchrony, 0.3)
    mixed = (fleet.shared * fleet.mixes)[:, None]
    whole = np.where(mixed, step[:, 1:], step[:, :1])
    extra = np.maximum(whole - mixed * fleet.steps[pool.kinds, 0, 0, 1:], 0)
    share = (prompt / tokens / pool.stages)[:, None]
    return fleet.shared[:, None] * extra * share * ranks / joined, np.maximum(whole * share, 1e-3)


def _with_first_wave(steady: Floats, first: Floats, last: Floats, share: Floats) -> Floats:
    """The ladder of all requests, of which `share` start at once and are served evenly from `first` to `last`."""
    into_wave = np.clip((LEVELS - 1 + share[:, None]) / share[:, None], 0, 1)
    wave = first[:, None] + into_wave * np.maximum(last - first, 0)[:, None]
    return np.asarray(np.where(share[:, None] >= 1, wave, np.maximum(steady, wave)))
