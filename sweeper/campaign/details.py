"""The sections of `predict --detail`."""

from collections.abc import Sequence
from typing import Any

from simcore import Prediction
from simcore.timing.breakdown import step_breakdown

_LATENCIES = ("_ttft_ms", "_ttst_ms", "_tpot_ms", "_itl_ms", "_e2e_latency_ms")


def details(prediction: Prediction, sections: Sequence[str]) -> dict[str, Any]:
    latency = {key: value for key, value in sorted(prediction.metrics.items()) if key.endswith(_LATENCIES)}
    pools = prediction.sections["utilization"]
    every = {
        "summary": {key: value for key, value in sorted(prediction.metrics.items()) if key not in latency},
        "memory": prediction.sections["memory"],
        "time": {
            "latency": latency,
            "utilization": pools,
            # Of each role's mean prefill and decode step. Only `op_level` knows them.
            "operators_ms": {role: step_breakdown(prediction.deployment.engine, role, pools[role]) for role in pools},
        },
        "source": prediction.sections["performance_model_metadata"],
    }
    return {name: every[name] for name in sections}
