"""What `sweeper calibrate` gains on real measurements: its held-out errors, one deployment at a time.

Usage: python tests/benchmarks/own_measurements.py MEASUREMENTS.csv [EVERY]

The CSV is the one that op_level's own terms are fitted on, so the errors before are lower than a user's would be.
Every EVERY-th aggregated deployment with at least four load points of up to 256 clients is calibrated.
"""

import csv
import statistics
import sys
import time
from collections import defaultdict
from pathlib import Path

from simcore.calibration.fit import METRICS, calibrate
from simcore.calibration.results_csv import read_csv
from simcore.catalog import load_model
from simcore.config import Deployment
from simcore.config.worker import Parallelism
from simcore.errors import SweeperError

COLUMNS = ("isl", "osl", "concurrency", "ttft_ms", "tpot_ms")


def deployment(rows):
    row, longest = rows[0], max(int(row["isl"]) + int(row["osl"]) for row in rows)
    worker = {
        "parallelism": {key: int(row[key]) for key in Parallelism.model_fields},
        "scheduler": {"max_batched_tokens": 8192 if row["backend"] == "vllm" else 16384},
        "kv_cache": {"prefix_caching": False},
    }
    engine = {key: row[key] for key in ("model", "hardware", "backend")}
    engine |= {"context_length": longest + 256, "workers": {"aggregated": worker}}
    engine["kvcache_quant_mode"] = row["kv_dtype"] or None
    if load_model(row["model"]).formats.declared == "bfloat16":
        engine |= {"gemm_quant_mode": row["gemm_quant"], "moe_quant_mode": row["moe_quant"] or None}
    return Deployment.model_validate({"engine": engine})


def as_user_csv(rows):
    lines = [[*(row[key] for key in COLUMNS), "0.8" if row["source"] == "inferencex" else ""] for row in rows]
    return "\n".join(map(",".join, [[*COLUMNS, "range_ratio"], *lines]))


def main(path, every=1):
    families = defaultdict(list)
    with Path(path).open() as file:
        for row in csv.DictReader(file):
            if row["mode"] == "aggregated" and int(row["concurrency"]) <= 256:
                families[row["family"]].append(row)
    results, started = [], time.process_time()
    for name, rows in [family for family in families.items() if len(family[1]) >= 4][:: int(every)]:
        try:
            base = deployment(rows)
            found, _ = calibrate(base, read_csv(as_user_csv(rows), name, base.engine))
        except SweeperError as error:
            print(f"{name}: {error}")
            continue
        results.append(found)
        print(f"{name}: {len(rows)} points; before {found.error_before}; held out {found.error_held_out}", flush=True)
    print(f"{len(results)} deployments, {(time.process_time() - started) / len(results):.1f} s of CPU each")
    for metric in METRICS:
        before = statistics.fmean(getattr(found.error_before, metric) for found in results)
        after = statistics.fmean(getattr(found.error_held_out, metric) for found in results)
        print(f"{metric.upper()}: {before:.1f}% before, {after:.1f}% held out")


if __name__ == "__main__":
    main(*sys.argv[1:])
