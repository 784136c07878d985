"""Whether a prediction meets its SLA, and how far it is from doing so."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from simcore.config.evaluation import Sla
from simcore.metrics.prediction import Prediction
from simcore.metrics.requests import Requests
from simcore.metrics.series import Floats
from simcore.replay.records import TOO_LONG_FOR_KV, TOO_LONG_FOR_STEP, UNFINISHED, UNSENT

PESSIMISTIC = "pessimistic_"  # marks a measure taken at the bad end of its interval
OVERSHOOT = "sla_overshoot"
FAR = 1e3  # the ratio to its bound that stands for a request, or a rate, that never got there


@dataclass(frozen=True)
class Bound:
    measure: str
    limit: float
    kind: Literal["ceiling", "floor"] = "ceiling"

    def distance(self, value: Any) -> Any:
        """The log of the ratio by which `value`, a number or an array, breaks the bound. Negative when it holds."""
        ratio = np.log(np.clip(value / self.limit, 1 / FAR, FAR))
        return ratio if self.kind == "ceiling" else -ratio

    def holds(self, value: float) -> bool:
        return value <= self.limit if self.kind == "ceiling" else value >= self.limit


def judged(sla: Sla, name: str) -> str:
    """The name of the measure by which this SLA judges a metric."""
    return PESSIMISTIC + name if sla.confidence else name


def sla_bounds(sla: Sla, means: bool) -> list[Bound]:
    """The limits and the attainment always bind. With `means`, a request's bounds bind the means too."""
    bounds = [Bound(judged(sla, name), limit) for name, limit in (sla.limits or {}).items()]
    if sla.attainment:
        bounds.append(Bound(judged(sla, OVERSHOOT), 1.0))
    if means:
        bounds += [Bound(judged(sla, f"mean_{series}_ms"), limit) for series, limit in sla.request_bounds.items()]
    return bounds


def measures(prediction: Prediction) -> dict[str, float]:
    """The metrics, with those that an SLA judges by, and under `confidence` their pessimistic twins."""
    sla, metrics = prediction.deployment.evaluation.sla, prediction.metrics
    found = {**_goodness(prediction, {}), **metrics}
    if sla.confidence:
        stretches = {series: _stretch(prediction, series) for series in ("ttft", "tpot", "e2e_latency")}
        found |= {PESSIMISTIC + name: value for name, value in _goodness(prediction, stretches).items()}
        for name, value in metrics.items():
            series = name.partition("_")[2].removesuffix("_ms").replace("itl", "tpot")
            if series in stretches:
                high = prediction.intervals[name][1] if name in prediction.intervals else value * stretches[series]
                found[PESSIMISTIC + name] = high
    return found


def broken(prediction: Prediction, bounds: Sequence[Bound], measured: Mapping[str, float]) -> list[str]:
    """One line for each bound that does not hold."""
    sla = prediction.deployment.evaluation.sla
    if not measured["completed_requests"]:
        return ["no request completed"]
    lines = []
    for bound in bounds:
        value, name = measured[bound.measure], bound.measure.removeprefix(PESSIMISTIC)
        if bound.holds(value):
            continue
        if name == OVERSHOOT:
            line = f"{measured[judged(sla, 'sla_attainment')]:.1%} of requests are good, under {sla.attainment:.1%}"
        else:
            line = f"{name} is {value:,.6g}, {'over' if bound.kind == 'ceiling' else 'under'} {bound.limit:,.6g}"
        lines.append(line + " at the pessimistic end" * (name != bound.measure))
    if bounds and not sla.attainment and (count := turned_away(prediction.requests)):
        lines.append(f"{count:,} requests were rejected as too long for the KV cache or for a step")
    return lines


def shortfalls(prediction: Prediction, measured: Mapping[str, float] | None = None) -> list[str]:
    """What the whole SLA finds wrong. Without an attainment, the means stand for the requests."""
    sla = prediction.deployment.evaluation.sla
    return broken(prediction, sla_bounds(sla, means=not sla.attainment), measured or measures(prediction))


def turned_away(requests: Requests) -> int:
    """Rejections that another deployment could avoid. They would otherwise flatter its latencies."""
    return int(np.count_nonzero((requests.status == TOO_LONG_FOR_KV) | (requests.status == TOO_LONG_FOR_STEP)))


def _goodness(prediction: Prediction, stretches: Mapping[str, float]) -> dict[str, float]:
    """Goodput, and attainment among the requests that ended, if each series were slower by its stretch."""
    sla, requests, metrics = prediction.deployment.evaluation.sla, prediction.requests, prediction.metrics
    times = {"ttft": requests.ttft_ms, "tpot": requests.tpot_ms, "e2e_latency": requests.e2e_ms}
    ratios: Floats = np.where(requests.completed, 0.0, FAR)  # of each request's worst time to its bound
    for series, bound in sla.request_bounds.items():
        ratios = np.fmax(ratios, times[series] * stretches.get(series, 1.0) / bound)
    good = ratios <= 1
    per_second = 1000 / metrics["duration_ms"] if metrics["duration_ms"] else 0.0
    settled = np.sort(ratios[(requests.status != UNSENT) & (requests.status != UNFINISHED)])
    shares = np.arange(1, len(settled) + 1) / max(1, len(settled))
    return {
        "goodput_completed_requests": int(np.count_nonzero(good)),
        "goodput_request_throughput_rps": int(np.count_nonzero(good)) * per_second,
        "goodput_output_throughput_tok_s": int(requests.output_tokens.sum(where=good)) * per_second,
        "sla_attainment": int(np.count_nonzero(good)) / max(1, len(settled)),
        # At most 1 just when the attainment is met, and unlike it still graded when no request is good.
        OVERSHOOT: float(settled[np.searchsorted(shares, sla.attainment or 0.5)]) if len(settled) else FAR,
    }


def _stretch(prediction: Prediction, series: str) -> float:
    """The ratio of the high end of the series' interval to its prediction; 1 where it has no interval."""
    for name in (f"mean_{series}_ms", f"median_{series}_ms"):
        if name in prediction.intervals and prediction.metrics[name]:
            return prediction.intervals[name][1] / prediction.metrics[name]
    return 1.0
