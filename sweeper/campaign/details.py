"""The sections of `predict --detail`."""

from collections.abc import Mapping, Sequence
from typing import Any

_LATENCIES = ("_ttft_ms", "_ttst_ms", "_tpot_ms", "_itl_ms", "_e2e_latency_ms")


def details(report: Mapping[str, Any], sections: Sequence[str]) -> dict[str, Any]:
    numbers = {key: value for key, value in report.items() if isinstance(value, int | float)}
    latency = {key: value for key, value in numbers.items() if key.endswith(_LATENCIES)}
    every = {
        "summary": {key: value for key, value in numbers.items() if key not in latency},
        "memory": report["memory"],
        "time": {"latency": latency, "utilization": report["utilization"]},
        "source": report["performance_model_metadata"],
    }
    return {name: every[name] for name in sections}
