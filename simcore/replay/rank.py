"""One attention-DP rank: its queues and its KV pool."""

from typing import final

from simcore.replay.containers import Chain
from simcore.replay.kv_pool import KvPool
from simcore.replay.records import UNBLOCKED
from simcore.replay.request import Request
from simcore.replay.spec import PoolSpec
from simcore.replay.workload import Prefixes


@final
class Rank:
    def __init__(self, spec: PoolSpec, prefixes: Prefixes | None, replica: int, index: int) -> None:
        self.replica = replica
        self.index = index
        ends = prefixes.end if prefixes else []
        self.pool = KvPool(spec.kv_blocks, spec.block_size, spec.request_blocks, spec.prefix_caching, ends)
        self.waiting: Chain[Request] = Chain()  # hold no KV yet
        self.running = 0
        self.pending_tokens = 0  # the prefill work that the router has sent here and not yet seen done
        self.final_blocks = 0  # what the requests that hold KV here will hold at their longest
        # The decode side of a hand-off.
        self.reserving: Chain[Request] = Chain()  # wait for KV to receive their prompt into
        self.refused = UNBLOCKED  # why the first of those has asked in vain
        self.landed: Chain[Request] = Chain()  # their transfer ended during a step
        self.received: Chain[Request] = Chain()  # hold their prompt's KV, and wait for a slot
        # The prefill side.
        self.sent: list[Request] = []  # their KV is freed at the next step boundary
        self.link_free_ms = 0.0

    def queued(self) -> int:
        return self.waiting.size + self.received.size

    def prefilled(self, request: Request) -> None:
        self.pending_tokens -= request.routed_tokens
        request.routed_tokens = 0
