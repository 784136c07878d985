import random
from array import array
from itertools import combinations

import pytest

from simcore.replay.workload import Workload
from simcore.traffic.prefixes import shared_prefixes
from tests.simcore.traffic.helpers import build, common, shared_tokens


def tree(prompts, block_size):
    hashes = [array("Q", ids).tobytes() for ids, _ in prompts]
    return shared_prefixes(hashes, [length for _, length in prompts], block_size)


@pytest.mark.parametrize("seed", range(60))
def test_the_tree_shares_exactly_the_tokens_that_the_hashes_do(seed):
    rng = random.Random(seed)
    block_size, alphabet = rng.choice([1, 4, 7]), rng.choice([[0, 1], [1, 256, 2**56, 2**64 - 1]])
    prompts = []
    for _ in range(rng.randint(1, 25)):
        ids = rng.choices(alphabet, k=rng.randint(1, 5))
        prompts.append((ids, len(ids) * block_size - rng.randrange(block_size)))
    prefixes = tree(prompts, block_size)
    workload = Workload([length for _, length in prompts], [9] * len(prompts), [], prefixes=prefixes)

    spelled = [[ids[position // block_size] for position in range(length)] for ids, length in prompts]
    for one, other in combinations(range(len(prompts)), 2):
        assert shared_tokens(workload, one, other) == common(spelled[one], spelled[other])
    for segment, parent in enumerate(prefixes.parent):
        assert parent < segment
        assert prefixes.end[segment] > (prefixes.end[parent] if parent >= 0 else 0)
        assert prefixes.parent.count(segment) + prefixes.leaf.count(segment) >= 2, "a chain is left unmerged"


def test_prompts_that_share_nothing_need_no_segment():
    prefixes = tree([([1, 2], 8), ([3, 2], 8)], 4)
    assert (prefixes.end, prefixes.leaf) == ([], [-1, -1])


def test_an_unlimited_cache_reuses_the_published_share_of_the_mooncake_trace(shared):
    source = {"type": "trace", "paths": [str(shared / "traces/mooncake_conversation.jsonl")]}
    workload = build(source, {"type": "trace_timestamps"}).workload
    parent, end, leaf = workload.prefixes.parent, workload.prefixes.end, workload.prefixes.leaf
    computed_once = sum(end[segment] - (end[above] if above >= 0 else 0) for segment, above in enumerate(parent))
    reused = sum(end[segment] for segment in leaf if segment >= 0) - computed_once
    assert reused / sum(workload.input_tokens) == pytest.approx(0.37, abs=0.01)
