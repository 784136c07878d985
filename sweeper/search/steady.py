"""A queueing estimate of what a replay will find, for many deployments at once.

Each field and variable is a column with one row a deployment. Times are milliseconds, and rates are requests a
millisecond. A ladder has a further axis, for the quantiles in LEVELS. Nothing here is reported: it only decides what
is replayed, so it may be rough where the replays can correct it.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sweeper.search.demand import LEVELS, Demand, bracket
from sweeper.search.profiles import BATCHES, TOKENS
from sweeper.space.domains import Floats, Ints

# How a closed loop's TPOT spreads about its mean, as a share of the stalls and of the step.
_STALL_SPREAD = np.array([-0.9, 0.0, 0.1, 0.2, 0.3, 0.5, 0.8])
_STEP_SPREAD = np.array([-0.2, 0.0, 0.01, 0.02, 0.03, 0.04, 0.05])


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
    frontend: Floats  # Profiles.frontend


@dataclass(frozen=True)
class Fleet:
    steps: Floats  # Profiles.steps
    prefill: Pool
    decode: Pool
    shared: Floats  # 1 where one pool does both
    mixes: Floats  # 1 where a step with prompts decodes too
    affinity: Floats  # 1 where the router always sends a prompt to its prefix
    balanced: Floats  # 1 where the router sees the load
    caches: Floats  # 1 where prefixes are cached
    transfer_ms: Floats  # for a token
    tokens_per_step: float


@dataclass(frozen=True)
class Estimate:
    rate: Floats  # completed, over the whole run
    capacity: Floats  # the highest rate that could be kept up
    ttft: Floats  # a ladder
    tpot: Floats  # a ladder
    step_ms: Floats  # of a step that only decodes, for each token
    batch: Floats
    prefill_use: Floats
    slot_use: Floats  # at the peak
    kv_use: Floats
    step_tokens: Floats  # a ladder of the prompt tokens in a step
    convoy: Floats  # 1 where clients stay in the groups in which they started
    first_wave: Floats
    reuse: Floats


def estimate(fleet: Fleet, demand: Demand, load: Floats) -> Estimate:
    """`load` is in the traffic's own unit: clients, a rate a second, or a speed-up."""
    model = _Model(fleet, demand, load)
    return model.closed_loop() if demand.closed else model.open_loop()


class _Curve:
    """A piecewise-linear function for each row, of an x that does not fall."""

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


class _Model:
    """What both kinds of load share. Its curves are over the batch of one decode rank."""

    def __init__(self, fleet: Fleet, demand: Demand, load: Floats) -> None:
        self.fleet, self.demand = fleet, demand
        prefill, decode = fleet.prefill, fleet.decode
        self.count, self.span = demand.volume(load)
        self.clients = np.minimum(load, self.count) if demand.closed else self.count
        scattered = prefill.ranks ** (1 - fleet.affinity)
        self.reuse = np.minimum(fleet.caches * demand.reuse(scattered, 0.7 * prefill.kv_tokens * prefill.ranks), 0.99)
        self.prompt = demand.input * (1 - self.reuse)
        self.steps = max(demand.output / fleet.tokens_per_step, 1.0)
        self.kv_slots = np.maximum(decode.kv_tokens / (demand.context + decode.kv_overhead), 1.0)
        slots = np.minimum(np.minimum(decode.sequences, decode.token_budget), self.kv_slots)
        self.crowd = np.ceil(self.clients / prefill.ranks)
        self.together = np.minimum(np.minimum(prefill.sequences, self.crowd), np.ceil(prefill.kv_tokens / demand.input))
        self.full = np.minimum(prefill.token_budget, self.together * self.prompt)
        batches = BATCHES[1:] * decode.stages[:, None]
        self.decoding = _Curve(batches, fleet.steps[decode.kinds, 0, 0, 1:])

        # Round robin breaks up the convoys of a closed loop unless it deals every rank the same number of clients.
        even = (self.clients % prefill.ranks == 0) | (fleet.balanced > 0)
        self.convoy = demand.lockstep * fleet.shared * np.where(even, 1.0, 0.2)
        stall_full, busy_full = self._prompt_cost(self.full, np.ones(len(load)))
        self.busy_full = _Curve(batches, busy_full)
        saturated = self._carried(stall_full)
        # Beyond this batch, prompts could not be computed as fast as requests would finish.
        prompt_use = np.maximum.accumulate(saturated.y * busy_full, axis=1) * (decode.ranks / prefill.ranks)[:, None]
        self.slots = np.minimum(slots, _Curve(prompt_use, batches).at(np.ones(len(load)), through_zero=True))
        front_ends = prefill.ranks / prefill.attention_data / np.maximum(prefill.frontend[:, 0], 1e-9)
        self.capacity = np.minimum(saturated.at(self.slots, through_zero=True) * decode.ranks, front_ends)

        # Prompts share steps as far as the settings allow when they queue, and hardly at all when they do not.
        if demand.closed:
            pressure = np.maximum(self.convoy, 0.5 * np.minimum(self.clients / decode.ranks / self.slots, 1) ** 2)
            synchrony = np.maximum(self.convoy, 0.3)
        else:
            synchrony = np.minimum(self.count / self.span * busy_full[:, 0] / prefill.ranks, 1)
            pressure = np.minimum(self.count / self.span / self.capacity, 1) ** 3
        stall, busy = self._prompt_cost(np.minimum(prefill.token_budget, self.prompt), synchrony)
        self.alone = _Curve(batches, busy)
        self.stall = _Curve(batches, stall + (stall_full - stall) * pressure[:, None])
        self.busy = _Curve(batches, busy + (busy_full - busy) * pressure[:, None])
        self.rates = self._carried(self.stall.y)
        self.batches = _Curve(self.rates.y, batches)
        self.passage = (
            prefill.frontend[:, :2].sum(axis=1)
            + (1 - fleet.shared) * decode.frontend[:, 1]
            + fleet.transfer_ms * self.prompt
        )

    def _carried(self, stall: Floats) -> _Curve:
        """A decode rank's rate: a request takes its steps, and waits out the prompts of the whole batch."""
        batches = self.decoding.x
        return _Curve(
            batches, np.maximum.accumulate(batches / (self.steps * self.decoding.y + batches * stall), axis=1)
        )

    def _prompt_cost(self, tokens: Floats, synchrony: Floats) -> tuple[Floats, Floats]:
        """By batch: how long one prompt holds up its rank's decoding, and how long it keeps the rank from the next.

        Attention-DP ranks step together, so prompts that do not coincide are each paid for by all.
        """
        fleet, pool = self.fleet, self.fleet.prefill
        row, way = bracket(TOKENS, tokens)
        alone, everywhere = (
            fleet.steps[pool.kinds, side, row] * (1 - way[:, None])
            + fleet.steps[pool.kinds, side, row + 1] * way[:, None]
            for side in (0, 1)
        )
        step = alone + (everywhere - alone) * synchrony[:, None]
        mixed = (fleet.shared * fleet.mixes)[:, None]
        whole = np.where(mixed, step[:, 1:], step[:, :1])
        extra = np.maximum(whole - mixed * fleet.steps[pool.kinds, 0, 0, 1:], 0)
        share = (self.prompt / tokens / pool.stages)[:, None]
        repeats = fleet.shared * pool.attention_data / (1 + (pool.attention_data - 1) * synchrony)
        return extra * share * repeats[:, None], np.maximum(whole * share, 1e-3)

    def _queue(self, rate: Floats, batch: Floats, use_cap: float) -> tuple[Floats, Floats, Floats, Floats]:
        """The use of the prefill ranks, an unqueued request's TTFT, and ladders of sojourns in services and of TTFT."""
        fleet, prefill = self.fleet, self.fleet.prefill
        service, own = self.busy.at(batch), self.alone.at(batch) * prefill.stages
        use = rate * service / prefill.ranks
        step_ms = self.decoding.at(np.maximum(batch, 1)) * np.minimum(batch + 1 - fleet.shared, 1)
        unqueued = own + self.passage + step_ms * (1.5 - fleet.shared + fleet.decode.frontend[:, 2])
        unqueued += (
            prefill.frontend[:, 2] * np.minimum(use, 1) * own * np.minimum(prefill.token_budget / self.prompt, 1) / 2
        )
        # A router that sees the load pools the ranks' queues, which shortens them as more turns in a round would.
        sojourns = self.demand.sojourns(prefill.ranks * (1 + fleet.balanced) - fleet.balanced, np.minimum(use, use_cap))
        sizes = self.demand.input_ladder / self.demand.input
        waits = np.maximum(sojourns - sizes, 0) * service[:, None] * (1 - 0.45 * self.demand.lockstep)
        return use, unqueued, sojourns, unqueued[:, None] + (sizes - 1) * (own + self.passage / 2)[:, None] + waits

    def closed_loop(self) -> Estimate:
        fleet, demand, decode = self.fleet, self.demand, self.fleet.decode
        away = self.busy.y + self.passage[:, None] + demand.think_ms
        wanted = _Curve(self.rates.x + self.rates.y * away, self.rates.x).at(self.clients / decode.ranks, True)
        rate = np.minimum(self.rates.at(np.minimum(wanted, self.slots), True) * decode.ranks, self.capacity)
        batch = np.minimum(self.batches.at(rate / decode.ranks, True), self.slots)
        use, unqueued, _, ttft = self._queue(rate, batch, 0.9)
        step_ms, top = self.decoding.at(np.maximum(batch, 1)), self.busy_full.at(batch)

        # In a convoy a request misses the step that its predecessors fill, and shares its first and last with others.
        group = self.full / self.prompt
        in_convoy = np.minimum(1 + 1.9 * group, self.crowd) * top + self.passage
        ttft += self.convoy[:, None] * (in_convoy[:, None] - ttft) * (LEVELS > 0)
        queued = (self.clients - batch * decode.ranks) / rate - demand.think_ms
        ttft += np.maximum(queued - ttft[:, 1], 0)[:, None] * np.minimum(LEVELS * 2, 1)
        stalled = np.maximum(batch - 1, 0) * self.stall.at(batch) / self.steps
        spread = (1 - demand.lockstep * fleet.shared)[:, None] / np.sqrt(np.maximum(batch, 1))[:, None]
        tpot = step_ms[:, None] * (1 + _STEP_SPREAD * (1.2 - demand.lockstep)) + stalled[:, None] * (
            1 + _STALL_SPREAD * np.minimum(3 * spread + 0.1, 1)
        )
        tpot[:, :2] -= (self.convoy * np.minimum(1.5 * group / np.maximum(batch, 1), 0.9) * stalled)[:, None]

        self.count = np.minimum(self.count, self.clients + rate * demand.stop_ms)
        first_wave = self.clients / self.count
        slots = np.minimum(decode.sequences, self.kv_slots)
        early = self.busy_full.at(batch / 2)
        drain = np.maximum(self.crowd * early, np.maximum(self.clients - slots * decode.ranks, 0) / self.capacity)
        into_wave = np.clip((LEVELS - 1 + first_wave[:, None]) / first_wave[:, None], 0, 1)
        ttft = np.maximum(
            ttft, (into_wave > 0) * (unqueued[:, None] + into_wave * np.maximum(drain - early, 0)[:, None])
        )
        life = self.steps * step_ms
        duration = self.count / rate + (1 - fleet.shared) * np.minimum(drain, life) + (1 - demand.lockstep) * life / 2
        waiting = 1 + (self.together[:, None] - 1) * np.maximum(into_wave, self.convoy[:, None])
        peak = np.maximum(wanted, np.minimum(self.clients / decode.ranks, 1.3 * wanted)) * (1.3 - 0.3 * self.convoy)
        return self._result(duration, ttft, tpot, batch, use, peak, waiting, first_wave)

    def open_loop(self) -> Estimate:
        fleet, demand, decode = self.fleet, self.demand, self.fleet.decode
        rate = self.count / self.span
        each = rate / decode.ranks
        wanted = np.minimum(self.batches.at(each, True), self.count / decode.ranks)
        batch = np.minimum(wanted, self.slots)
        use, _, sojourns, ttft = self._queue(rate, batch, np.inf)

        # A request decodes among those that arrive during its life, and the shortest feel a burst the most.
        bursts = demand.bursts(decode.ranks, np.maximum(batch, 0.25)[:, None])
        met = np.minimum(batch[:, None] * bursts, np.minimum(decode.sequences, self.kv_slots)[:, None] - 1)
        steps = np.column_stack([self.decoding.at(1 + level) for level in met.T])
        stall, step_ms = self.stall.at(batch), self.decoding.at(np.maximum(batch, 1))
        outputs = np.maximum(np.sqrt(demand.output_ladder[1] * demand.short_outputs) / fleet.tokens_per_step, 1)
        behind = each[:, None] * np.maximum(sojourns - 1, 0) * self.busy.at(batch)[:, None]
        window = batch[:, None] * outputs / self.steps + behind / 2
        stalled = demand.bursts(decode.ranks, window) * window * stall[:, None] / outputs
        always_mixed = np.where(fleet.mixes, self.busy_full.at(batch) * self.full / self.prompt, np.inf)
        tpot = np.minimum(steps + stalled, np.maximum(always_mixed[:, None], steps))

        # Requests also wait when a burst finds every slot taken.
        load = rate / self.capacity
        backlog = demand.sojourns(decode.ranks, load) - demand.input_ladder / demand.input
        spare = np.maximum(self.slots - batch, 0) / 2 + self.slots * np.clip(load - 1, 0, 0.5)
        ttft = np.maximum(ttft, (backlog - spare[:, None]) * (decode.ranks / self.capacity)[:, None])
        life = self.steps * step_ms
        last = (
            demand.output_ladder[2] / demand.output * life + (demand.turns - 1) * life + demand.turns * demand.think_ms
        )
        duration = np.maximum(self.span + ttft[:, 1], self.count / self.capacity - life / 2) + last
        peak = np.maximum(wanted * bursts[:, -2], wanted) + 1
        waiting = np.minimum(sojourns, self.together[:, None] * np.maximum(demand.input_ladder / demand.input, 1))
        return self._result(duration, ttft, tpot, batch, use, peak, waiting, np.zeros_like(rate))

    def _result(
        self,
        duration: Floats,
        ttft: Floats,
        tpot: Floats,
        batch: Floats,
        use: Floats,
        peak: Floats,
        waiting: Floats,
        first_wave: Floats,
    ) -> Estimate:
        fleet = self.fleet
        return Estimate(
            rate=self.count / duration,
            capacity=self.capacity,
            ttft=np.maximum.accumulate(np.maximum(ttft, 1e-3), axis=1),
            tpot=np.maximum.accumulate(np.maximum(tpot / fleet.tokens_per_step, 1e-3), axis=1),
            step_ms=self.decoding.at(np.maximum(batch, 1)) / fleet.tokens_per_step,
            batch=batch,
            prefill_use=use,
            slot_use=peak / fleet.decode.sequences,
            kv_use=peak / self.kv_slots,
            step_tokens=np.minimum(fleet.prefill.token_budget[:, None], waiting * self.prompt[:, None]),
            convoy=self.convoy,
            first_wave=first_wave,
            reuse=self.reuse,
        )
