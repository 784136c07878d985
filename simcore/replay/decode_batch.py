"""The requests that are past their prompt, kept as running totals so that a step touches none of them."""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from simcore.replay.containers import Heap
from simcore.replay.kv_pool import KvPool
from simcore.replay.records import Gaps
from simcore.replay.request import NEVER, Request
from simcore.replay.spec import PoolSpec

# SGLang plans for no more than this many of a request's remaining tokens.
HORIZON: Final = 4096


@final
class DecodeBatch:
    """All members gain the same tokens in a step, so one `clock` of tokens tells each member's length.

    A member's heap key is the clock at which its end comes within HORIZON, and then the clock at which it finishes.
    It is entitled to blocks for its length plus `lookahead`; `owed` is what the pool has yet to hand over.
    """

    def __init__(self, pool: KvPool, spec: PoolSpec, gaps: Gaps) -> None:
        self.pool = pool
        self.spec = spec
        self.gaps = gaps
        self.heap: Heap[Request] = Heap()
        self.size = 0
        self.clock = 0
        self.kv_tokens = 0
        self.tokens_to_go = 0  # within HORIZON
        self.distant = 0  # members whose end lies beyond it
        self.owed = 0
        # How many members need a new block, by the clock modulo the block size.
        self.crossings = vec[i64]([0] * pool.block_size)
        self.last_emit_ms = NEVER
        self.newcomers: list[Request] = []  # their next gap is their own, or is their first and must be noted

    def add(self, request: Request) -> None:
        request.decoding = True
        to_go = request.output - request.emitted
        request.finish_clock = self.clock + to_go
        self.heap.push(request, float(request.finish_clock - HORIZON if to_go > HORIZON else request.finish_clock))
        self.newcomers.append(request)
        self.owed += self._count(request, 1) - request.table.blocks

    def remove(self, request: Request) -> None:
        """Brings the request's own fields up to date."""
        request.decoding = False
        request.emitted = self.emitted(request)
        self.heap.remove(request)
        if len(self.newcomers) > 0 and request in self.newcomers:
            self.newcomers.remove(request)
        else:
            request.last_token_ms = self.last_emit_ms
        entitled = self._count(request, -1)
        if request.emitted > request.output:
            self.gaps.instant -= request.emitted - request.output
            request.emitted = request.output
        request.computed = max(request.known() - self.spec.unwritten, request.prompt)
        request.table.blocks = self.pool.blocks_for(request.computed)
        # Blocks are alike, so whose debt the surplus cancels does not matter.
        self.owed -= entitled - request.table.blocks
        if self.owed < 0:
            self.pool.deallocate(-self.owed)
            self.owed = 0

    def emitted(self, request: Request) -> int:
        return request.output - (request.finish_clock - self.clock)

    def next_finished(self) -> Request | None:
        while self.heap.due(float(self.clock)):
            request = self.heap.first()
            if request.key == request.finish_clock:
                self.remove(request)
                return request
            self.distant -= 1
            self.tokens_to_go += request.finish_clock - self.clock - HORIZON
            self.heap.push(self.heap.pop(), float(request.finish_clock))
        return None

    def settle(self) -> None:
        if self.owed > 0:
            self.pool.allocate(self.owed)
            self.owed = 0

    def emit(self, now: float, tokens: int) -> None:
        """Ends one step, in which every member gained `tokens`."""
        regulars = self.size
        if len(self.newcomers) > 0:
            regulars -= self._greet(now, tokens)
        if regulars > 0:
            self.gaps.add(now - self.last_emit_ms, regulars)
        if tokens > 1:
            self.gaps.instant += (tokens - 1) * self.size
        self.advance(now, tokens)

    def advance(self, now: float, tokens: int) -> None:
        block_size: i64 = self.pool.block_size
        crossings = self.crossings
        owed: i64 = self.size * (tokens // block_size)
        phase: i64 = self.clock % block_size
        for _token in range(tokens % block_size):
            phase = phase + 1 if phase + 1 < block_size else 0
            owed += crossings[phase]
        self.owed += int(owed)
        self.clock += tokens
        self.kv_tokens += tokens * self.size
        self.tokens_to_go -= tokens * (self.size - self.distant)
        self.last_emit_ms = now

    def quiet_steps(self, now: float) -> int:
        """How many steps, the one just scheduled first, can run before one of them needs attention at its start."""
        if len(self.newcomers) > 0 or self.last_emit_ms != now:
            return 1
        # Over one block's worth of steps, every member takes exactly one block.
        sure_of_blocks = 1 + self.pool.available // self.size * self.pool.block_size
        return min(int(self.heap.first_key) - self.clock, sure_of_blocks)

    def _count(self, request: Request, sign: int) -> int:
        """Adds a request to the totals or takes it out, and returns the blocks that it is entitled to."""
        length = request.known()
        self.size += sign
        self.kv_tokens += sign * length
        if request.key < request.finish_clock:
            self.distant += sign
            self.tokens_to_go += sign * HORIZON
        else:
            self.tokens_to_go += sign * (request.output - request.emitted)
        self.crossings[(self.clock + 1 - length - self.spec.lookahead) % self.pool.block_size] += sign
        return self.pool.blocks_for(length + self.spec.lookahead)

    def _greet(self, now: float, tokens: int) -> int:
        """Notes the newcomers' tokens, and returns how many of them do not share the others' gap."""
        apart = 0
        staying = 0
        for request in self.newcomers:
            if request.last_token_ms == NEVER or request.last_token_ms != self.last_emit_ms:
                apart += 1
                if request.last_token_ms != NEVER:
                    self.gaps.add(now - request.last_token_ms, 1)
            note_token(request, now)
            if tokens > 1 and request.output > 1:
                note_token(request, now)
            if request.second_token_ms == NEVER and request.output > 1:
                self.newcomers[staying] = request
                staying += 1
        while len(self.newcomers) > staying:
            self.newcomers.pop()
        return apart


def note_token(request: Request, now: float) -> None:
    if request.first_token_ms == NEVER:
        request.first_token_ms = now
    elif request.second_token_ms == NEVER:
        request.second_token_ms = now
    request.last_token_ms = now
