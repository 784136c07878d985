"""What a campaign and its candidates look like in MLflow."""

import csv
import io
import math
import re
import time
from collections.abc import Mapping
from typing import Any

from mlflow.entities import Metric, Param

from sweeper.ledger import Candidate, End, Ledger, Start
from sweeper.summary import headline, params
from sweeper.text import csv_cell

RUNS_VERSION = "1"
_LONGEST_VALUE = 5000


def _key(name: str) -> str:
    """One character that MLflow refuses would cost the whole run."""
    return re.sub(r"[^\w.-]|\.(?=\.)", "_", name)[:250]


def as_params(values: Mapping[str, Any]) -> list[Param]:
    return [Param(_key(name), str(value)[:_LONGEST_VALUE]) for name, value in values.items()]


def as_metrics(values: Mapping[str, float], time_ms: int) -> list[Metric]:
    # The ledger's time makes a repeated write identical, and MLflow then keeps one.
    return [Metric(_key(name), value, time_ms, 0) for name, value in values.items() if math.isfinite(value)]


def campaign_name(start: Start) -> str:
    day = time.strftime("%Y-%m-%d %H:%M", time.gmtime(start.time_ms / 1000))
    return f"{start.name[:100]} {day} {start.campaign_id[:6]}"


def experiment_name(start: Start) -> str:
    """A campaign has an experiment of its own, because the UI's sorting and filtering span an experiment."""
    return start.experiment or ("predictions" if start.command == "predict" else campaign_name(start))


def common_tags(start: Start, kind: str) -> dict[str, str]:
    return {
        "campaign_id": start.campaign_id,
        "kind": kind,
        "sweeper.version": start.sweeper_version,
        "sweeper.runs_version": RUNS_VERSION,
        "mlflow.source.name": f"sweeper {start.command}",
    }


def campaign_params(start: Start) -> list[Param]:
    engine = start.config["engine"]
    target = (start.config.get("optimization") or {}).get("target", "throughput")
    return as_params({"model": engine["model"], "target": target, "score_means": start.score_label})


def run_name(start: Start, candidate: Candidate) -> str:
    named = params(candidate)
    parts = [named["layout"], named["load"], named.get("backend"), named["forward_model"]]
    suffix = start.name if start.command == "predict" else f"#{candidate.number + 1}"
    return f"{', '.join(filter(None, parts))} {suffix}"[:240]


def candidate_tags(start: Start, candidate: Candidate) -> dict[str, str]:
    own = {
        "candidate_id": candidate.id,
        "status": candidate.status,
        "reason_category": candidate.reason_category,
        "reason": candidate.reason,
        "warnings": "\n".join(candidate.warnings),
    }
    kind = "prediction" if start.command == "predict" else "candidate"
    return common_tags(start, kind) | {name: text[:_LONGEST_VALUE] for name, text in own.items() if text}


def candidate_metrics(candidate: Candidate) -> list[Metric]:
    # The UI lists metrics by name, and an underscore sorts before every letter.
    values = {f"_{name}": value for name, value in headline(candidate).items()}
    values |= {**(candidate.objectives or {}), **candidate.metrics, "used_gpus": candidate.gpus}
    if candidate.score is not None:
        values["score"] = candidate.score
    return as_metrics(values, candidate.time_ms)


def campaign_metrics(ledger: Ledger, end: End) -> list[Metric]:
    best = headline(ledger[end.leaders[0]]) if end.leaders else {}
    return as_metrics({**end.counts, **{f"best_{name}": value for name, value in best.items()}}, end.time_ms)


def leader_tags(end: End) -> dict[int, dict[str, str]]:
    """Ranks are padded, because the UI sorts tags as text."""
    width = len(str(len(end.leaders)))
    flags = {"leader": "true", **({"pareto": "true"} if end.pareto else {})}
    return {number: {"rank": f"{rank:0{width}d}", **flags} for rank, number in enumerate(end.leaders, 1)}


def ranking_csv(ledger: Ledger, end: End) -> str:
    rows = []
    for rank, number in enumerate(end.leaders, 1):
        candidate = ledger[number]
        named = params(candidate)
        labels = {name: csv_cell(named[name]) for name in ("layout", "load", "hardware", "backend", "forward_model")}
        figures = {name: f"{value:.6g}" for name, value in headline(candidate).items()}
        rows.append({"rank": rank, "candidate_id": candidate.id, **labels, **figures})
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]) if rows else ["rank", "candidate_id"], lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()
