"""A replica's step loop: its ranks step together, and quiet decode steps run outside the event heap."""

import math
from typing import Final, final

from simcore.replay.containers import Heap, Link, Node
from simcore.replay.rank import Rank
from simcore.replay.records import BY_INTERVAL, Gaps
from simcore.replay.scheduler import Scheduler
from simcore.replay.spec import PoolSpec
from simcore.replay.speculation import Acceptance

# An arrival cuts a run short and wastes the plan for the rest, so this bounds the waste.
_LONGEST_RUN: Final = 512


@final
class Lane(Node):
    """One batch in flight through a worker, with a scheduler for each rank. A worker has one lane for each stage.

    In the event heap it stands for the end of a run: one step, or several that differ only in their KV tokens.
    """

    def __init__(self, order: int, replica: int, spec: PoolSpec, schedulers: list[Scheduler], gaps: Gaps) -> None:
        super().__init__(order)
        self.replica = replica
        self.spec = spec
        self.schedulers = schedulers
        self.gaps = gaps
        self.tokens = 0  # in the step under way, over all ranks
        self.step = 0
        self.next_prefill_step = 0  # the first that `prefill_decode_interval` allows
        self.start_ms = 0.0  # of the step under way
        self.step_ms = 0.0
        self.growth_ms = 0.0  # from each step of the run to the next
        self.steps_left = 0  # the one under way included
        self.last_start_ms = 0.0  # of the run's last step
        self.last_step_ms = 0.0

    def schedule(self, now: float) -> bool:
        """Forms and prices the next step, and says whether there is one."""
        group_tokens = 0
        peak_tokens = 0
        prefills = False
        held_back = False
        off_beat = self.spec.ranks > 1 and self.step % self.spec.prefill_schedule_interval != 0
        decodes_only = self.step < self.next_prefill_step and any(s.decoding.size > 0 for s in self.schedulers)
        for scheduler in self.schedulers:
            scheduled = scheduler.schedule(now, off_beat, decodes_only)
            held_back = held_back or scheduler.blocked == BY_INTERVAL
            if scheduled:
                tokens = scheduler.batch.prefill_tokens + scheduler.batch.decode_tokens
                group_tokens += tokens
                peak_tokens = max(peak_tokens, tokens)
                prefills = prefills or scheduler.batch.chunks > 0
        if group_tokens == 0:
            # The decodes that prompts were held back for may have been preempted just now.
            return held_back and self.schedule(now)
        self.tokens = group_tokens
        slowest = self.schedulers[0]
        self.step_ms = 0.0
        for scheduler in self.schedulers:
            if not scheduler.busy:
                continue
            batch = scheduler.batch
            batch.group_tokens = group_tokens
            batch.peak_tokens = peak_tokens
            batch.group_prefills = prefills
            step_ms = self.spec.cost.step_ms(batch)
            if step_ms > self.step_ms:
                self.step_ms = step_ms
                slowest = scheduler
        self.start_ms = now
        self.steps_left = 1
        if prefills:
            self.next_prefill_step = self.step + 1 + self.spec.prefill_decode_interval
        elif not held_back and self.spec.stages == 1 and self.spec.drafts == 0:
            self._plan_run(slowest)
        return True

    def end_ms(self) -> float:
        start = self.start_ms
        step_ms = self.step_ms
        growth = self.growth_ms
        # Adding step by step gives the very instants that single steps would, so ties with arrivals fall alike.
        # The counter has a name because mypyc would box `_`.
        for _step in range(self.steps_left - 1):
            start += step_ms
            step_ms += growth
        self.last_start_ms = start
        self.last_step_ms = step_ms
        return start + step_ms

    def catch_up(self, now: float) -> None:
        """Books the steps of the run that ended before `now`."""
        start = self.start_ms
        step_ms = self.step_ms
        steps = 0
        while steps < self.steps_left - 1 and start + step_ms < now:
            start += step_ms
            step_ms += self.growth_ms
            steps += 1
        if steps > 0:
            self._skip(steps, start, step_ms)

    def complete(self, now: float, acceptance: Acceptance) -> None:
        if self.steps_left > 1:
            self._skip(self.steps_left - 1, self.last_start_ms, self.last_step_ms)
        tokens = acceptance.tokens(self.step) if self.spec.drafts > 0 else 1
        for scheduler in self.schedulers:
            if scheduler.busy:
                scheduler.complete(now, now - self.start_ms, tokens)
        self.step += 1
        self.steps_left = 0

    def _plan_run(self, slowest: Scheduler) -> None:
        steps = _LONGEST_RUN
        for scheduler in self.schedulers:
            if not scheduler.busy:
                continue
            steps = min(steps, scheduler.quiet_steps())
            if steps == 1:
                return
            batch = scheduler.batch
            steps = min(steps, 1 + (self.spec.cost.linear_until(batch) - batch.kv_tokens) // batch.decodes)
        while steps > 1:
            # Each rank's cost is a straight line, so the one that is slowest at both ends is slowest throughout.
            last_ms = self._cost_after(slowest, steps - 1)
            if self._none_slower(slowest, last_ms, steps - 1):
                self.growth_ms = (last_ms - self.step_ms) / (steps - 1)
                self.steps_left = steps
                return
            steps //= 2

    def _none_slower(self, slowest: Scheduler, step_ms: float, steps: int) -> bool:
        for scheduler in self.schedulers:
            if scheduler.busy and scheduler is not slowest and self._cost_after(scheduler, steps) > step_ms:
                return False
        return True

    def _cost_after(self, scheduler: Scheduler, steps: int) -> float:
        batch = scheduler.batch
        batch.kv_tokens += steps * batch.decodes
        step_ms = self.spec.cost.step_ms(batch)
        batch.kv_tokens -= steps * batch.decodes
        return step_ms

    def _skip(self, steps: int, start_ms: float, step_ms: float) -> None:
        self.gaps.add_run(self.step_ms, self.growth_ms, steps, self.tokens)
        for scheduler in self.schedulers:
            if scheduler.busy:
                scheduler.add_time(start_ms - self.start_ms)
                scheduler.skip(steps, start_ms)
        self.step += steps
        self.steps_left -= steps
        self.start_ms = start_ms
        self.step_ms = step_ms


@final
class Worker(Link):
    def __init__(self, spec: PoolSpec, ranks: list[Rank], lanes: list[Lane], events: Heap[Node]) -> None:
        super().__init__()
        self.spec = spec
        self.ranks = ranks
        self.lanes = lanes
        self.events = events
        self.woken = False
        self.frontend_free_ms = 0.0
        self.poll_ms = 0.0  # when the scheduler next looks at its arrivals
        self.next_lane = 0
        self.first_stage_free_ms = 0.0
        self.last_stage_free_ms = 0.0

    def interrupt(self, now: float) -> bool:
        """Makes the step under way the last of its run, and says whether a lane is between steps right now."""
        between_steps = False
        for lane in self.lanes:
            if lane.steps_left == 0:
                between_steps = True
            elif lane.steps_left > 1:
                lane.catch_up(now)
                lane.steps_left = 1
                self.events.remove(lane)
                self.events.push(lane, lane.end_ms())
        return between_steps

    def step_ms(self, now: float) -> float:
        """The length of the latest step, or 0 if nothing is running."""
        for rank in self.ranks:
            if rank.running > 0:
                self.lanes[0].catch_up(now)
                return self.lanes[0].step_ms
        return 0.0

    def pass_frontend(self, prompt_tokens: int, now: float) -> float:
        """When the scheduler sees a request that reaches this replica now."""
        cost = self.spec.cost
        step_ms = self.step_ms(now)
        self.frontend_free_ms = max(self.frontend_free_ms, now) + cost.frontend_service_ms(prompt_tokens)
        ready_ms = self.frontend_free_ms + cost.frontend_ms(prompt_tokens, step_ms)
        period_ms = cost.poll_ms(step_ms)
        if period_ms > 0.0 and ready_ms > self.poll_ms:
            self.poll_ms += period_ms * math.ceil((ready_ms - self.poll_ms) / period_ms)
        return self.poll_ms if period_ms > 0.0 else ready_ms

    def start(self, now: float) -> None:
        if len(self.lanes) > 1:
            self._start_pipeline(now)
        elif self.lanes[0].schedule(now):
            self.events.push(self.lanes[0], self.lanes[0].end_ms())

    def _start_pipeline(self, now: float) -> None:
        """A batch enters when the first stage is free, and cannot overtake the one before it."""
        stages = len(self.lanes)
        first = self.next_lane
        for turn in range(stages):
            lane = self.lanes[(first + turn) % stages]
            if lane.slot >= 0:
                continue
            if now < self.first_stage_free_ms:
                self.events.push(lane, self.first_stage_free_ms)
            elif lane.schedule(now):
                stage_ms = lane.step_ms / stages
                self.first_stage_free_ms = now + stage_ms
                self.last_stage_free_ms = max(now + lane.step_ms, self.last_stage_free_ms + stage_ms)
                self.events.push(lane, self.last_stage_free_ms)
                self.next_lane = (first + turn + 1) % stages
