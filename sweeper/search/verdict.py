"""Judges one prediction against the question that a search asks."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from simcore.config import Deployment
from simcore.metrics.prediction import Prediction
from simcore.questions.sla import OVERSHOOT, Bound, broken, judged, measures, sla_bounds, turned_away
from sweeper.space.objectives import THROUGHPUT, Objective
from sweeper.space.settings import Optimization

# The statistics that outline a series' distribution, with the share of requests at or under each.
LADDER = {"min": 0.0, "median": 0.5, "p75": 0.75, "p90": 0.9, "p95": 0.95, "p99": 0.99, "max": 1.0}
# Measures that count good requests, with the metric that counts all.
GOOD_SHARES = {
    "goodput_output_throughput_tok_s": THROUGHPUT,
    "goodput_request_throughput_rps": "request_throughput_rps",
    "goodput_completed_requests": "completed_requests",
    "sla_attainment": None,
}


@dataclass(frozen=True)
class Proposal:
    number: int
    key: str
    knobs: dict[str, Any]
    """What was searched, by dotted path."""
    deployment: dict[str, Any]
    gpus: int


@dataclass(frozen=True)
class Verdict:
    status: str
    reason_category: str | None = None
    reason: str | None = None
    score: float | None = None
    """Higher wins. Only a feasible candidate has one."""
    objectives: dict[str, float] | None = None
    gpus: int = 0
    miss: float = 0.0
    """The log of the ratio by which the worst bound is broken; negative when all hold."""
    interval: list[float] | None = None
    """Of the score, where the prediction has intervals."""
    signals: list[float] = field(default_factory=list)
    """The measures named by `Question.signals`. Empty if the replay says nothing about its neighbours."""


class Question:
    """What is optimised, what must hold, and which measures decide both."""

    def __init__(self, optimization: Optimization, deployment: Deployment) -> None:
        self.sla = sla = deployment.evaluation.sla
        self.goals = optimization.goals
        self.sustaining = deployment.traffic.load.type == "max_sustainable"
        means = optimization.strict_sla or (optimization.sizes_fleet and not sla.attainment)
        # A sustainable load meets the SLA by its definition, so what is left to decide is how high it is.
        self.bounds = [] if self.sustaining and not optimization.strict_sla else sla_bounds(sla, means)
        if floor := optimization.constraints.min_goodput_rps:
            self.bounds.append(Bound(judged(sla, "goodput_request_throughput_rps"), floor, "floor"))
        needed = [*filter(None, map(self.measure_of, self.goals)), *(bound.measure for bound in self.bounds)]
        self.shares = {judged(sla, name): whole for name, whole in GOOD_SHARES.items() if judged(sla, name) in needed}
        self.overshoot = judged(sla, OVERSHOOT) if self.shares or sla.attainment else None
        self.ladders = {
            series: [judged(sla, f"{statistic}_{series}_ms") for statistic in LADDER]
            for series in (sla.request_bounds if self.overshoot else ())
        }
        rungs = [name for names in self.ladders.values() for name in names]
        names = [THROUGHPUT, *needed, *self.shares.values(), self.overshoot, *rungs]
        self.signals = list(dict.fromkeys(filter(None, names)))

    def measure_of(self, goal: Objective) -> str | None:
        return judged(self.sla, goal.metric) if goal.metric in GOOD_SHARES else goal.metric

    def gains(self, measured: Mapping[str, Any], gpus: Any, cost_per_hour: Any) -> list[Any]:
        """Each objective as a number, or an array, that is not negative and is better when larger."""
        found = []
        for goal in self.goals:
            name = self.measure_of(goal)
            value = goal.value(np.maximum(measured[name], 1e-9) if name else None, gpus, cost_per_hour)
            found.append(value if goal.rises else 1 / value)
        return found

    def miss(self, measured: Mapping[str, Any]) -> Any:
        worst: Any = -np.inf if self.bounds else 0.0
        for bound in self.bounds:
            worst = np.maximum(worst, bound.distance(measured[bound.measure]))
        return worst


def judge(prediction: Prediction, optimization: Optimization) -> Verdict:
    question = Question(optimization, prediction.deployment)
    gpus, metrics = prediction.deployment.engine.gpus, prediction.metrics
    if not metrics["completed_requests"]:
        return Verdict(
            "infeasible", "no_samples", "no request completed; " + "; ".join(prediction.warnings[:1]), gpus=gpus
        )
    measured = measures(prediction)
    miss = float(question.miss(measured))
    faults = broken(prediction, question.bounds, measured)
    if question.sustaining and not metrics["max_sustainable_rps"]:
        faults = [f"no rate is sustainable: {prediction.sections['max_sustainable_limit']}"]
        whole_sla = sla_bounds(question.sla, means=not question.sla.attainment)
        miss = max(float(bound.distance(measured[bound.measure])) for bound in whole_sla)
    # Latencies over a part of the requests would flatter the candidate, and mislead the sampler.
    by_latency = any((goal.metric or "").endswith(("_ms", "_per_user")) for goal in question.goals)
    partial = (question.bounds or by_latency) and not question.sla.attainment and turned_away(prediction.requests)
    if partial and not faults:
        count = f"{partial:,} of {metrics['num_requests']:,} requests"
        rejected = f"{count} were rejected as too long for its KV cache or for a step"
        return Verdict("infeasible", "kv_capacity", rejected, gpus=gpus, miss=1.0)
    signals = [] if partial else [float(f"{measured[name]:.6g}") for name in question.signals]
    if faults:
        miss = max(miss, 1.0 if partial else 1e-9)
        return Verdict("infeasible", "sla_constraint", "; ".join(faults), gpus=gpus, miss=miss, signals=signals)

    values, reason = {}, None
    for goal in question.goals:
        name = question.measure_of(goal)
        if name and not measured[name]:
            if name in question.shares:
                means = broken(prediction, sla_bounds(question.sla, means=True), measured)
                reason = "; ".join(["no request is good", *means])
                miss = float(Bound(OVERSHOOT, 1.0).distance(measured[judged(question.sla, OVERSHOOT)]))
            if goal.needs_prices:
                reason = reason or "no token was produced"
                return Verdict("infeasible", "sla_constraint", reason, gpus=gpus, miss=miss, signals=signals)
        values[goal.name] = float(goal.value(measured[name] if name else None, gpus, metrics.get("cost_per_hour")))
    first = question.goals[0]
    score = values[first.name] * (1 if first.rises else -1)
    objectives = values if optimization.target == "pareto" else None
    return Verdict(
        "feasible", None, reason, score, objectives, gpus, miss, _interval(prediction, first, score), signals
    )


def _interval(prediction: Prediction, goal: Objective, score: float) -> list[float] | None:
    """The score at the two ends of its metric's interval. Other rates move as the output rate does."""
    name = goal.metric or ""
    name = THROUGHPUT if name not in prediction.intervals and name.endswith(("_tok_s", "_rps")) else name
    if name not in prediction.intervals or not prediction.metrics[name] or min(prediction.intervals[name]) <= 0:
        return None
    power = -1 if goal.needs_prices else 1
    return sorted(score * (end / prediction.metrics[name]) ** power for end in prediction.intervals[name])
