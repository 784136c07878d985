"""All the workers of one role, behind their router."""

from typing import final

from simcore.replay.containers import Chain, Heap, Node
from simcore.replay.engines import make_scheduler
from simcore.replay.rank import Rank
from simcore.replay.records import Gaps, Usage
from simcore.replay.request import Request
from simcore.replay.router import make_router
from simcore.replay.spec import ClusterSpec, PoolSpec
from simcore.replay.worker import Lane, Worker
from simcore.replay.workload import Prefixes


@final
class WorkerPool:
    def __init__(
        self, cluster: ClusterSpec, spec: PoolSpec, prefixes: Prefixes | None, events: Heap[Node], gaps: Gaps
    ) -> None:
        self.spec = spec
        self.usage = Usage()
        self.left: Chain[Request] = Chain()
        self.ranks = [
            Rank(spec, prefixes, n % spec.replicas, n // spec.replicas) for n in range(spec.replicas * spec.ranks)
        ]
        self.router = make_router(self.ranks, cluster, spec)
        self.workers: list[Worker] = []
        # Negative, so that at one instant steps end before requests arrive; prefill workers go first.
        order = -spec.replicas * spec.stages - (0 if spec.emits else 1 << 40)
        for replica in range(spec.replicas):
            ranks = self.ranks[replica :: spec.replicas]
            lanes = []
            for _ in range(spec.stages):
                schedulers = [make_scheduler(spec, rank, gaps, self.usage, self.left) for rank in ranks]
                lanes.append(Lane(order, replica, spec, schedulers, gaps))
                order += 1
            self.workers.append(Worker(spec, ranks, lanes, events))

    def route(self, request: Request, now: float) -> int:
        if self.router.reads_caches:
            self.catch_up(now)
        index = self.router.route(request)
        if request.journey is not None:
            rank = self.ranks[index]
            overlap = request.prompt - request.routed_tokens if self.router.reads_caches else 0
            request.journey.routes.append((self.spec.role, rank.replica, rank.index, overlap))
        return index

    def catch_up(self, now: float) -> None:
        for worker in self.workers:
            worker.lanes[0].catch_up(now)

    def sample(self, now: float) -> None:
        waiting = running = blocks = 0
        for rank in self.ranks:
            waiting += rank.queued() + rank.reserving.size
            running += rank.running
            blocks += rank.pool.total - rank.pool.available
        self.usage.samples.append((now, waiting, running, blocks))
