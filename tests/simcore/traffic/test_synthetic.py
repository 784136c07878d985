import statistics
from itertools import pairwise

import numpy as np
import pytest

from simcore.errors import ConfigError
from simcore.traffic.chacha import _key, uniforms
from tests.simcore.traffic.helpers import build, shared_tokens, waits

PLAIN = {"type": "synthetic"}


def sessions(new=70, **session):
    return {
        "type": "synthetic-session",
        "new_input_tokens_per_turn": new,
        "output_tokens_per_turn": 5,
        "session": {"turns": 3, **session},
    }


def gaps(load, count=20_000):
    return np.diff(build(PLAIN, load, {"requests": count}).workload.not_before_ms)


def naive_uniforms(seed, count):
    """ChaCha as its specification has it: one block, and one quarter round, at a time."""
    words = []
    for counter in range(count // 8 + 1):
        start = [0x61707865, 0x3320646E, 0x79622D32, 0x6B206574, *_key(seed), counter, 0, 0, 0]
        x = list(start)
        columns = [(n, 4 + n, 8 + n, 12 + n) for n in range(4)]
        diagonals = [(0, 5, 10, 15), (1, 6, 11, 12), (2, 7, 8, 13), (3, 4, 9, 14)]
        for a, b, c, d in (columns + diagonals) * 6:
            for p, q, r, bits in ((a, b, d, 16), (c, d, b, 12), (a, b, d, 8), (c, d, b, 7)):
                x[p] = (x[p] + x[q]) % 2**32
                x[r] ^= x[p]
                x[r] = (x[r] << bits | x[r] >> 32 - bits) % 2**32
        words += [(one + other) % 2**32 for one, other in zip(x, start, strict=True)]
    return [((words[2 * n] + (words[2 * n + 1] << 32)) >> 11) / 2**53 for n in range(count)]


@pytest.mark.parametrize(("seed", "count"), [(0, 0), (1, 7), (2**64 - 1, 33), (42, 33_000)])
def test_the_random_stream_equals_its_naive_twin(seed, count):
    assert uniforms(seed, count).tolist() == naive_uniforms(seed, count)


def test_poisson_arrivals_are_those_that_aisimulate_gives_for_the_seed():
    workload = build(PLAIN, {"type": "poisson", "requests_per_second": 1}, {"requests": 4}).workload
    assert workload.not_before_ms == pytest.approx([0, 747.7246176407, 1530.1953951914, 2542.0753684496], rel=1e-12)


def test_constant_rate_request_i_arrives_at_i_over_the_rate():
    workload = build(PLAIN, {"type": "constant_rate", "requests_per_second": 8}, {"requests": 3}).workload
    assert (workload.not_before_ms, workload.concurrency) == ([0, 125, 250], 0)


@pytest.mark.parametrize("burstiness", [0.25, 1, 4])
def test_gamma_gaps_keep_the_rate_and_vary_as_the_burstiness_says(burstiness):
    drawn = gaps({"type": "gamma", "requests_per_second": 50, "burstiness": burstiness})
    assert drawn.mean() == pytest.approx(20, rel=0.05)
    assert drawn.std() / drawn.mean() == pytest.approx(burstiness**-0.5, rel=0.05)


@pytest.mark.parametrize("load", [{"type": "poisson"}, {"type": "gamma", "burstiness": 0.5}])
def test_a_seed_fixes_the_arrivals_and_the_rate_only_scales_them(load):
    slow = gaps({**load, "requests_per_second": 1, "seed": 7}, 50)
    assert gaps({**load, "requests_per_second": 4, "seed": 7}, 50) == pytest.approx(slow / 4)
    assert gaps({**load, "requests_per_second": 1, "seed": 8}, 50) != pytest.approx(slow)


@pytest.mark.parametrize(("per_unit", "count"), [(0.01, 1), (0.5, 2), (0.7, 4), (10, 50)])
def test_a_count_per_load_unit_rounds_half_to_even(per_unit, count):
    assert len(build(PLAIN, {"concurrency": 5}, {"requests_per_load_unit": per_unit}).workload.input_tokens) == count


@pytest.mark.parametrize(
    ("lengths", "mean", "std"),
    [
        ({"distribution": "uniform", "min": 100, "max": 400}, 250, 86.9),
        ({"distribution": "normal", "mean": 1000, "std": 200}, 1000, 200),
        ({"distribution": "lognormal", "mean": 1000, "std": 700}, 1000, 700),
    ],
)
def test_lengths_have_the_mean_and_spread_asked_for(lengths, mean, std):
    workload = build({**PLAIN, "input_tokens": lengths, "output_tokens": lengths}, {}, {"requests": 20_000}).workload
    assert statistics.fmean(workload.input_tokens) == pytest.approx(mean, rel=0.02)
    assert np.std(workload.input_tokens) == pytest.approx(std, rel=0.04)
    assert abs(statistics.correlation(workload.input_tokens, workload.output_tokens)) < 0.03


def test_drawn_lengths_stay_within_their_bounds_and_follow_the_seed():
    def drawn(seed, **bounds):
        lengths = {"distribution": "normal", "mean": 10, "std": 50, **bounds}
        return build({**PLAIN, "input_tokens": lengths, "seed": seed}, {}, {"requests": 500}).workload.input_tokens

    assert min(drawn(1)) == 1
    assert (min(drawn(1, min=5, max=20)), max(drawn(1, min=5, max=20))) == (5, 20)
    assert drawn(1) == drawn(1) != drawn(2)


def test_a_cached_prefix_is_shared_as_far_as_both_prompts_go():
    source = {**PLAIN, "input_tokens": {"distribution": "uniform", "min": 20, "max": 60}, "cached_prefix_tokens": 40}
    workload = build(source, {}, {"requests": 40}).workload
    for one, other in pairwise(range(40)):
        assert shared_tokens(workload, one, other) == min(40, *workload.input_tokens[one : other + 1])


def test_a_turn_is_the_turn_before_its_output_and_new_input():
    load = {"type": "constant_rate", "sessions_per_second": 2}
    built = build(sessions(inter_turn_delay_ms=9), load, {"sessions": 2})
    workload = built.workload
    assert workload.input_tokens == [70, 145, 220] * 2
    assert (workload.session, workload.not_before_ms[::3]) == ([0, 0, 0, 1, 1, 1], [0, 500])
    assert waits(workload) == [(n, n - 1, 9, False) for n in (1, 2, 4, 5)]
    assert [shared_tokens(workload, 1, other) for other in (0, 2, 4)] == [75, 150, 0]
    assert built.identity(5) == {"session_id": "session_1", "turn_index": 2}


@pytest.mark.parametrize(("ratio", "shared"), [(0.05, 0), (0.3, 32), (0.5, 48), (1, 70)])
def test_sessions_share_a_rounded_number_of_blocks_of_the_first_prompt(ratio, shared):
    workload = build(sessions(shared_prefix_ratio=ratio, prefix_groups=1), {}, {"sessions": 2}).workload
    assert shared_tokens(workload, 2, 5) == shared


def test_sessions_share_only_within_their_group_and_their_own_first_prompt():
    source = sessions({"distribution": "uniform", "min": 20, "max": 100}, shared_prefix_ratio=1, prefix_groups=3)
    workload = build(source, {}, {"sessions": 30}).workload
    firsts = range(0, 90, 3)
    groups = {frozenset(other for other in firsts if shared_tokens(workload, one, other)) for one in firsts}
    assert len(groups) == 3
    for one, other in (pair for group in groups for pair in pairwise(group)):
        expected = min(64, workload.input_tokens[one], workload.input_tokens[other])
        assert shared_tokens(workload, one + 2, other + 2) == expected


def test_a_kv_fraction_becomes_the_concurrency_that_aisimulate_gives():
    source = {**PLAIN, "input_tokens": 400, "output_tokens": 251}
    built = build(source, {"type": "kv_capacity_fraction", "fraction": 0.37}, {"requests_per_load_unit": 2})
    assert (built.traffic.load.type, built.traffic.load.concurrency) == ("concurrency", 89)
    assert (built.workload.concurrency, len(built.workload.input_tokens)) == (89, 178)


@pytest.mark.parametrize(
    ("source", "load", "stop", "message"),
    [
        (PLAIN, {}, {"requests": 10**12}, "5000000"),
        (PLAIN, {"concurrency": 1000}, {"requests_per_load_unit": 1e15}, "limit of 5,000,000 requests"),
        (sessions(turns=1000), {}, {"sessions": 10**6}, "limit of 5,000,000 requests"),
        (sessions(10**8), {}, {"sessions": 1}, "limit of 100,000,000 tokens"),
        (PLAIN, {"type": "kv_capacity_fraction", "fraction": 1e15}, {"requests": 1}, "limit of 5,000,000 clients"),
        (PLAIN, {"type": "kv_capacity_fraction", "fraction": 9}, {"requests_per_load_unit": 1e6}, "limit"),
        (PLAIN, {"type": "poisson", "requests_per_second": 1e-15}, {"requests": 2}, "raise the rate"),
    ],
)
def test_traffic_past_a_limit_is_refused(source, load, stop, message):
    with pytest.raises(ConfigError, match=message):
        build(source, load, stop)


@pytest.mark.parametrize(
    ("source", "key"),
    [
        (PLAIN | {"cached_prefix_tokens": 15}, "cached_prefix_tokens"),
        (PLAIN | {"cached_prefix_tokens": 16}, None),
        (sessions(shared_prefix_ratio=0.05, prefix_groups=1), "session.shared_prefix_ratio"),
        (sessions(shared_prefix_ratio=0.2, prefix_groups=1), None),
    ],
)
def test_a_prefix_shorter_than_a_block_is_warned_about(source, key):
    stop = {"sessions" if "session" in source else "requests": 2}
    named = [warning.split("`")[1] for warning in build(source, {"concurrency": 1}, stop).warnings]
    assert named == ([f"traffic.source.{key}"] if key else [])
