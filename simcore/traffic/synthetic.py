"""Generated requests and sessions."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from simcore.config.source import Lengths, SessionSource, SyntheticSource, typical_tokens
from simcore.config.traffic import Load, Traffic
from simcore.errors import ConfigError
from simcore.limits import MAX_REQUESTS, MAX_TIME_MS, MAX_TOKENS
from simcore.replay.workload import Dependency, Prefixes, Workload
from simcore.traffic.built import BuiltTraffic
from simcore.traffic.chacha import uniforms

# Each quantity has a random stream of its own, so that changing one leaves the others as they were.
_INPUTS, _OUTPUTS, _GROUPS, _GAPS = range(4)


def build_synthetic(traffic: Traffic, source: SyntheticSource | SessionSource, block_size: int) -> BuiltTraffic:
    load, seconds = traffic.load, traffic.stop.max_virtual_time_seconds
    count = traffic.stop.count(load.concurrency or load.rate or 0)
    turns = source.session.turns if isinstance(source, SessionSource) else 1
    if count * turns > MAX_REQUESTS:
        raise ConfigError(f"traffic.stop: this is over the limit of {MAX_REQUESTS:,} requests; lower it")
    starts, stop_ms = _arrivals_ms(load, count), seconds and 1000 * seconds
    if isinstance(source, SessionSource):
        workload = _sessions(source, starts, block_size, load.concurrency or 0, stop_ms)
    else:
        shared = source.cached_prefix_tokens
        inputs = _draw(source.input_tokens, count, (source.seed, _INPUTS))
        outputs = _draw(source.output_tokens, count, (source.seed, _OUTPUTS))
        prefixes = _common_prefix(inputs, shared) if shared else None
        workload = Workload(inputs, outputs, starts, load.concurrency or 0, prefixes=prefixes, stop_ms=stop_ms)

    def identity(index: int) -> dict[str, Any]:
        return {"session_id": f"session_{index // turns}", "turn_index": index % turns}

    return BuiltTraffic(workload, traffic, identity, list(_idle_prefix(source, block_size)))


def _idle_prefix(source: SyntheticSource | SessionSource, block_size: int) -> Iterator[str]:
    """Only whole blocks are reused, so a shorter prefix changes nothing."""
    if isinstance(source, SyntheticSource):
        key, idle = "cached_prefix_tokens", 0 < source.cached_prefix_tokens < block_size
    else:
        key = "session.shared_prefix_ratio"
        idle = source.session.shared_prefix_ratio > 0 and not _shared_tokens(source, block_size)
    if idle:
        yield f"`traffic.source.{key}` has no effect: the prefix is shorter than one KV block of {block_size} tokens"


def _shared_tokens(source: SessionSource, block_size: int) -> int:
    blocks = -(-typical_tokens(source.new_input_tokens_per_turn) // block_size)
    return int(source.session.shared_prefix_ratio * blocks + 0.5) * block_size


def mean_lengths(source: SyntheticSource | SessionSource) -> tuple[float, float]:
    """The prompt and output tokens of a typical request."""
    if isinstance(source, SyntheticSource):
        return typical_tokens(source.input_tokens), typical_tokens(source.output_tokens)
    new, output = typical_tokens(source.new_input_tokens_per_turn), typical_tokens(source.output_tokens_per_turn)
    return new + (new + output) * (source.session.turns - 1) / 2, output


def _arrivals_ms(load: Load, count: int) -> list[float]:
    if load.rate is None:
        return [0.0] * count
    if count * 1000 / load.rate > MAX_TIME_MS:
        raise ConfigError(f"traffic.load: at {load.rate:g} a second, the arrivals would take decades; raise the rate")
    seed, times = load.seed or 0, np.zeros(count)
    if load.type == "constant_rate":
        times = np.arange(count) * 1000.0 / load.rate
    elif load.burstiness in (None, 1):
        np.cumsum(np.log(1 - uniforms(seed, count - 1)) * (-1000 / load.rate), out=times[1:])
    else:
        shape = load.burstiness or 1
        gaps = np.random.default_rng((seed, _GAPS)).gamma(shape, 1000 / load.rate / shape, count - 1)
        np.cumsum(gaps, out=times[1:])
    arrivals: list[float] = times.tolist()
    return arrivals


def _draw(length: int | Lengths, count: int, seed: Sequence[int]) -> list[int]:
    if isinstance(length, int):
        return [length] * count
    random = np.random.default_rng(seed)
    low, high, mean, std = length.min or 1, length.max or MAX_TOKENS, length.mean or 1, length.std or 0
    if length.distribution == "uniform":
        draws = random.integers(low, high, count, endpoint=True).astype(float)
    elif length.distribution == "normal":
        draws = random.normal(mean, std, count)
    else:
        variance = 2 * math.log(math.hypot(mean, std) / mean)
        draws = random.lognormal(math.log(mean) - variance / 2, math.sqrt(variance), count)
    lengths: list[int] = np.rint(draws).clip(low, high).astype(np.int64).tolist()
    return lengths


def _common_prefix(inputs: list[int], shared: int) -> Prefixes:
    """One chain, cut wherever a short prompt ends inside it: past that point its tokens are its own output."""
    ends = sorted({min(tokens, shared) for tokens in set(inputs)})
    segment = {end: index for index, end in enumerate(ends)}
    return Prefixes(list(range(-1, len(ends) - 1)), ends, [segment.get(tokens, len(ends) - 1) for tokens in inputs])


def _sessions(
    source: SessionSource, starts: list[float], block_size: int, concurrency: int, stop_ms: float | None
) -> Workload:
    session, count = source.session, len(starts)
    turns, requests = session.turns, count * session.turns
    news = np.reshape(_draw(source.new_input_tokens_per_turn, requests, (source.seed, _INPUTS)), (count, turns))
    outputs = _draw(source.output_tokens_per_turn, requests, (source.seed, _OUTPUTS))
    totals = np.cumsum(news + np.reshape(outputs, (count, turns)), axis=1)
    if totals.max() > MAX_TOKENS:
        raise ConfigError(f"traffic.source: a session grows past the limit of {MAX_TOKENS:,} tokens; lower `turns`")

    parent: list[int] = []
    end: list[int] = []
    roots = [-1] * count
    if session.shared_prefix_ratio:
        groups = np.random.default_rng((source.seed, _GROUPS)).integers(session.prefix_groups, size=count).tolist()
        shared = _shared_tokens(source, block_size)
        keys = list(zip(groups, np.minimum(news[:, 0], shared).tolist(), strict=True))
        # A group's prefix is one chain, cut wherever a first prompt ends inside it.
        chain = sorted(set(keys)) if shared else []
        parent = [index - 1 if index and chain[index - 1][0] == group else -1 for index, (group, _) in enumerate(chain)]
        end = [tokens for _, tokens in chain]
        segment = {key: index for index, key in enumerate(chain)}
        roots = [segment.get(key, -1) for key in keys]

    owner = np.repeat(np.arange(count), turns)
    delay_ms = session.inter_turn_delay_ms
    return Workload(
        input_tokens=(totals.ravel() - outputs).tolist(),
        output_tokens=outputs,
        not_before_ms=np.repeat(starts, turns).tolist(),
        concurrency=concurrency,
        session=owner.tolist(),
        dependents={index - 1: [Dependency(index, delay_ms)] for index in range(requests) if index % turns},
        prefixes=Prefixes(parent + roots, end + totals[:, -1].tolist(), (owner + len(end)).tolist()),
        stop_ms=stop_ms,
    )
