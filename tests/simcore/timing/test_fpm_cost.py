import random

import numpy as np
import pytest

from simcore.config.engine import Engine
from simcore.errors import PerfDataNotAvailableError
from simcore.replay.cost import Batch
from simcore.timing.fpm import find_cell, list_cells
from simcore.timing.fpm_curves import build_cost
from tests import fpm_tables

CELLS = [entry.cell for entry in list_cells()]
every_cell = pytest.mark.parametrize("cell", CELLS, ids=lambda cell: f"{cell.identity.hardware} {cell.identity.layout}")


@pytest.fixture(scope="module")
def cost():
    return find_cell(Engine.model_validate(fpm_tables.engine()), "aggregated").cost


def batch(**totals):
    made = Batch()
    for name, value in totals.items():
        setattr(made, name, value)
    return made


def interpolate(points, ms, query):
    """The slow twin: one axis after another, straight from the rows."""
    knots = np.unique(points[:, 0])
    if len(query) == 1:
        slope = max(0, (ms[-1] - ms[-2]) / (knots[-1] - knots[-2]))
        return np.interp(query[0], knots, ms) + slope * max(0, query[0] - knots[-1])
    near = sorted({max(knots[knots <= query[0]], default=knots[0]), min(knots[knots >= query[0]], default=knots[-1])})
    values = [interpolate(points[points[:, 0] == k, 1:], ms[points[:, 0] == k], query[1:]) for k in near]
    return np.interp(query[0], near, values)


@every_cell
def test_costs_equal_plain_interpolation_of_the_real_rows(cell):
    cost, ceiling = build_cost(cell, PerfDataNotAvailableError)
    rng = random.Random(1)
    for phase in cell.phases:
        points, ms = cell.rows(phase)
        keep = ~np.isnan(ms) & ((points[:, 0] != 3) | (phase == "decode"))
        for _ in range(150):
            size = rng.randint(1, 7) if phase == "prefill" else int(2 ** rng.uniform(0, 9))
            if phase == "prefill":
                query = size, size + int(2 ** rng.uniform(0, 12.9)), int(2 ** rng.uniform(0, 16.6))
                fast = cost.prefill_ms(*query)
            else:
                query = size, 0, rng.randint(2 * size, min(ceiling, size * 200_000))
                fast = cost.decode_ms(size, query[2])
            assert fast == pytest.approx(interpolate(points[keep], ms[keep], query), rel=1e-9), query


@every_cell
def test_every_batch_may_fill_the_pool(cell):
    cost, ceiling = build_cost(cell, PerfDataNotAvailableError)
    for size in range(1, cost.batches[-1] + 1):
        assert cost.decode_ms(size, min(ceiling, size * 204_800)) > 0


@every_cell
def test_a_run_of_decode_steps_is_a_straight_line(cell):
    cost, ceiling = build_cost(cell, PerfDataNotAvailableError)
    rng = random.Random(2)
    for _ in range(300):
        size = int(2 ** rng.uniform(0, 9))
        first = min(int(2 * size * 2 ** rng.uniform(0, 16)), ceiling - 1)
        last = cost.linear_until(batch(decodes=size, kv_tokens=first))
        assert first < last <= ceiling
        middle = rng.randint(first, last)
        line = np.interp(middle, [first, last], [cost.decode_ms(size, first), cost.decode_ms(size, last)])
        assert cost.decode_ms(size, middle) == pytest.approx(line, rel=1e-9)


def test_a_mixed_step_costs_its_prefill_plus_its_decode(cost):
    prefill, decode = {"chunks": 1, "prefill_tokens": 8192}, {"decodes": 1, "kv_tokens": 8192}
    assert cost.step_ms(batch(**prefill)) == pytest.approx(197.99, abs=0.01)
    assert cost.step_ms(batch(**decode)) == pytest.approx(6.07, abs=0.01)
    assert cost.step_ms(batch(**prefill, **decode)) == pytest.approx(204.06, abs=0.01)


def test_cuda_graph_steps_are_kept(cost):
    assert cost.decode_ms(17, 131_072) > 1.15 * cost.decode_ms(16, 131_072)
    assert cost.prefill_ms(1, 2049, 0) > 1.7 * cost.prefill_ms(1, 2048, 0)


def test_three_chunks_lie_between_two_and_four_and_more_cost_as_four(cost):
    two, three, four, many = (cost.prefill_ms(chunks, 8000, 4096) for chunks in (2, 3, 4, 60))
    assert three == pytest.approx((two + four) / 2)
    assert many == four


def test_a_fake_row_sets_the_ceiling_but_not_the_latency(cost):
    assert 35 < cost.decode_ms(16, 2_352_882) < 39  # the row says 126


@pytest.mark.parametrize(
    ("step", "named"),
    [
        ({"chunks": 1, "prefill_tokens": 8193}, "8,193 prompt tokens"),
        ({"chunks": 9, "prefill_tokens": 8193}, "8,193 prompt tokens"),
        ({"chunks": 1, "prefill_tokens": 8192, "past_tokens": 200_000}, "200,000 past KV tokens"),
        ({"chunks": 3, "prefill_tokens": 512, "past_tokens": 700_000}, "700,000 past KV tokens"),
        ({"decodes": 1025, "kv_tokens": 50_000}, "1,025 decoding requests"),
        ({"decodes": 64, "kv_tokens": 2_352_883}, "2,352,883 KV tokens"),
        ({"decodes": 6, "kv_tokens": 1_300_000}, "1,300,000 KV tokens"),
    ],
)
def test_a_step_beyond_the_rows_is_refused(cost, step, named):
    with pytest.raises(PerfDataNotAvailableError) as error:
        cost.step_ms(batch(**step))
    for part in (named, "MiniMax-M2.7 on h200_sxm, vllm 0.25.1, tensor=4 moe_tensor=4", "GLM-5.2-NVFP4"):
        assert part in str(error.value)
