"""A slow, obvious twin of the replay for aggregated workers: every step, request and block is handled one by one."""

from collections import Counter
from dataclasses import dataclass, field
from math import ceil

from simcore.replay.cost import Batch


@dataclass(eq=False)
class Request:
    index: int
    prompt: int
    output: int
    arrival: float
    segments: list  # (name, end), root first
    times: list = field(default_factory=list)  # of its tokens
    blocks: list = field(default_factory=list)  # a name for each shared block, None for a private one
    computed: int = 0
    decoding: bool = False
    reused: int = 0
    end: float | None = None

    @property
    def known(self):
        return self.prompt + len(self.times)

    @property
    def to_go(self):
        return self.output - len(self.times)

    def block_name(self, block, size):
        owner = next((name for name, end in self.segments if (block + 1) * size <= end), ("own", self.index))
        return owner, block


class Pool:
    def __init__(self, spec):
        self.spec, self.size = spec, spec.block_size
        self.free = spec.kv_blocks
        self.users = Counter()
        self.idle = []  # cached blocks without a user, oldest first

    @property
    def available(self):
        return self.free + len(self.idle)

    def hits(self, request, tokens):
        found = []
        while len(found) < tokens // self.size:
            name = request.block_name(len(found), self.size)
            if not self.users[name] and name not in self.idle:
                break
            found.append(name)
        return found

    def pin(self, name):
        if name in self.idle:
            self.idle.remove(name)
        self.users[name] += 1

    def missing(self, request, tokens):
        return max(0, ceil(tokens / self.size) - len(request.blocks))

    def grow(self, request, tokens):
        if self.missing(request, tokens) > self.available:
            return False
        for _ in range(self.missing(request, tokens)):
            if self.free:
                self.free -= 1
            else:
                self.idle.pop(0)
            request.blocks.append(None)
        return True

    def publish(self, request):
        for block in range(request.computed // self.size if self.spec.prefix_caching else 0):
            if request.blocks[block] is None:
                name = request.blocks[block] = request.block_name(block, self.size)
                self.free += bool(self.users[name] or name in self.idle)
                self.pin(name)

    def release(self, request):
        self.publish(request)
        for name in reversed(request.blocks):
            if name is None:
                self.free += 1
                continue
            self.users[name] -= 1
            if not self.users[name]:
                self.idle.append(name)
        request.blocks = []


class Rank:
    def __init__(self, spec):
        self.spec, self.pool = spec, Pool(spec)
        self.sglang = spec.backend == "sglang"
        self.waiting, self.running = [], []
        self.scale = 0.3 if spec.ranks > 1 else 1.0
        self.ratio, self.decayed = 0.7 * self.scale, 0

    def schedule(self):
        self.chunks, self.decodes, self.preempted = [], [], False
        if self.sglang:
            self.budget = max(1, self.spec.max_batched_tokens // self.spec.ranks)
            self.prefill()
            if not self.chunks and (self.running or self.waiting):
                self.decode()
        else:
            self.decode()
            self.budget = self.spec.max_batched_tokens - len(self.decodes)
            self.prefill()
        if self.preempted and not self.chunks and not self.decodes:
            self.schedule()

    def decode(self):
        pool, ahead = self.pool, self.sglang
        while sum(pool.missing(r, r.known + ahead) for r in self.running if r.decoding) > pool.available:
            victim = self.running[-1]
            if self.sglang and victim.decoding:
                victim = min(self.running, key=lambda r: (len(r.times), -r.prompt, -r.index))
            self.preempt(victim)
        self.decodes = [r for r in self.running if r.decoding]
        for request in self.decodes:
            pool.grow(request, request.known + ahead)
        self.decayed += 1
        if self.preempted:
            written = sum(len(r.times) + 20 for r in self.decodes)
            self.ratio, self.decayed = min(1.0, written / (1 + sum(r.output for r in self.decodes))), 0

    def prefill(self):
        for request in [r for r in self.running if not r.decoding]:
            if not self.chunk(request):
                if not self.sglang or len(self.running) == 1:
                    self.preempt(request)
                return
        slots = self.spec.max_sequences if self.sglang else min(self.spec.max_sequences, self.spec.max_batched_tokens)
        while self.waiting and not self.preempted and self.budget > 0 and len(self.running) < slots:
            request = self.waiting[0]
            skips_prefill = self.spec.backend == "trtllm" and not request.times and request.output
            hits = self.pool.hits(request, request.known - (not skips_prefill))
            if not self.fits(request, sum(bool(self.pool.users[name]) for name in hits)):
                return
            self.running.append(self.waiting.pop(0))
            for name in hits:
                self.pool.pin(name)
            recomputed = request.block_name(len(hits), self.pool.size)
            if hits and recomputed in self.pool.idle and recomputed[0] == hits[-1][0]:
                self.pool.idle.remove(recomputed)
                self.pool.free += 1
            request.blocks = hits
            request.computed = len(hits) * self.pool.size
            request.reused = max(request.reused, request.computed)
            assert self.chunk(request)

    def fits(self, request, in_use):
        pool = self.pool
        room = pool.available + in_use
        if self.spec.backend == "trtllm":
            return sum(pool.missing(r, r.prompt + r.output) for r in [*self.running, request]) <= room
        if pool.missing(request, request.known + self.sglang) > room:
            return False
        if not self.sglang or not self.running:
            return True
        ratio = max(self.ratio - (0.7 - 0.098) / 600 * self.scale * self.decayed, 0.098 * self.scale)
        held_back = ratio * sum(min(r.to_go, 4096) for r in self.running if r.decoding)
        held_back += sum(min(r.to_go, 4096) for r in self.running if not r.decoding)
        return min(request.to_go, 4096) + held_back < (room - pool.missing(request, request.known)) * pool.size

    def chunk(self, request):
        past = request.computed
        tokens = min(request.known - past, self.budget)
        if not self.pool.grow(request, past + tokens):
            return False
        request.computed += tokens
        self.budget -= max(tokens, 1)
        if not self.sglang:
            self.pool.publish(request)
            if request.computed == request.known and (request.times or not tokens):
                request.decoding = True
                self.decodes.append(request)
                tokens -= 1
        if tokens > 0:
            self.chunks.append((request, tokens, past))
        return True

    def preempt(self, request):
        self.running.remove(request)
        self.pool.release(request)
        request.decoding = False
        self.waiting.insert(len(self.waiting) if self.sglang else 0, request)
        self.preempted = True

    def batch(self):
        batch = Batch()
        batch.chunks = len(self.chunks)
        batch.prefill_tokens = sum(tokens for _, tokens, _ in self.chunks)
        batch.past_tokens = sum(past for _, _, past in self.chunks)
        batch.chunk_ms = float(sum(self.spec.cost.chunk_ms(tokens, past) for _, tokens, past in self.chunks))
        batch.decodes = batch.decode_tokens = len(self.decodes)
        batch.kv_tokens = sum(r.known for r in self.decodes)
        return batch

    def complete(self, now):
        for request in sorted(self.decodes, key=lambda r: r.index):
            request.computed = request.known + self.sglang
            request.times.append(now)
            self.finish_if_done(request, now)
        for request, _, _ in self.chunks:
            if request in self.decodes:
                continue
            self.pool.publish(request)
            if request.computed == request.known:
                request.decoding = True
                if request.output:
                    request.times.append(now)
                    request.computed += self.sglang and self.pool.grow(request, request.known)
                self.finish_if_done(request, now)

    def finish_if_done(self, request, now):
        if not request.to_go:
            request.end = now
            self.running.remove(request)
            self.pool.release(request)


def naive_replay(spec, workload):
    """Replays an open loop with round-robin routing, and returns the requests."""
    requests = [
        Request(index, *row, _segments(workload.prefixes, index))
        for index, row in enumerate(
            zip(workload.input_tokens, workload.output_tokens, workload.not_before_ms, strict=True)
        )
    ]
    in_order = sorted(requests, key=lambda r: r.arrival)
    for replica in range(spec.replicas):
        ranks = [Rank(spec) for _ in range(spec.ranks)]
        coming = list(enumerate(in_order[replica :: spec.replicas]))
        now = 0.0
        while coming or any(rank.waiting or rank.running for rank in ranks):
            while coming and coming[0][1].arrival <= now:
                turn, request = coming.pop(0)
                ranks[turn % spec.ranks].waiting.append(request)
            for rank in ranks:
                rank.schedule()
            batches = [rank.batch() for rank in ranks if rank.chunks or rank.decodes]
            if not batches:
                assert not any(rank.waiting or rank.running for rank in ranks), "idle while work waits"
                now = coming[0][1].arrival
                continue
            for batch in batches:
                batch.group_tokens = sum(other.prefill_tokens + other.decode_tokens for other in batches)
            now += max(map(spec.cost.step_ms, batches))
            for rank in ranks:
                rank.complete(now)
    return requests


def _segments(prefixes, index):
    found, segment = [], prefixes.leaf[index] if prefixes else -1
    while segment >= 0:
        found.insert(0, (segment, prefixes.end[segment]))
        segment = prefixes.parent[segment]
    return found
