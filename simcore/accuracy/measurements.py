"""The load points measured on real servers, and the deployment and traffic that stand for each."""

import csv
import io
import math
import random
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from simcore import data
from simcore.config import Deployment
from simcore.errors import CatalogError
from simcore.replay.workload import Workload
from simcore.text import read_text

STORE = "measurements.json"
REQUESTS_PER_CLIENT = 10
_SHAPE = ("replicas", "tensor", "pipeline", "attention_data", "moe_tensor", "moe_expert")
# These ids name BF16 checkpoints, which stand in for quantized ones too.
_UNQUANTIZED = {"meta-llama/Meta-Llama-3.1-8B", "meta-llama/Meta-Llama-3.1-70B", "Qwen/Qwen3.5-397B-A17B"}


class Point(NamedTuple):
    family: str  # one deployment; its points are not independent
    source: str
    engine: dict[str, Any]
    shapes: dict[str, list[int]]  # by role
    kv_format: str | None
    input_tokens: int
    output_tokens: int
    clients: int
    ttft_ms: float
    tpot_ms: float

    def deployment(self) -> Deployment:
        """The runs' server limits were not recorded, so these are typical of their launch scripts."""
        workers = {}
        for role, sizes in self.shapes.items():
            shape = dict(zip(_SHAPE, sizes, strict=True))
            per_rank = math.ceil(self.clients / (shape["replicas"] * shape["attention_data"]))
            budgets = {"vllm": 8192, "sglang": 16384, "trtllm": max(8192, self.input_tokens + per_rank + 64)}
            scheduler = {"max_sequences": max(256, per_rank), "max_batched_tokens": budgets[self.engine["backend"]]}
            if role == "prefill":
                scheduler = {"max_sequences": 256, "max_batched_tokens": 16384}
            workers[role] = {"parallelism": shape, "scheduler": scheduler, "kv_cache": {"prefix_caching": False}}
        limits = {"context_length": self.input_tokens + self.output_tokens + 256, "kvcache_quant_mode": self.kv_format}
        return Deployment.model_validate({"engine": {**self.engine, **limits, "workers": workers}})

    def workload(self) -> Workload:
        return _workload(self.source == "inferencex", self.input_tokens, self.output_tokens, self.clients)


@lru_cache
def _workload(varied: bool, input_tokens: int, output_tokens: int, clients: int) -> Workload:
    """InferenceX draws each length between 0.8 and 1 times the nominal one."""
    draw, count = random.Random(0), REQUESTS_PER_CLIENT * clients
    lengths = [
        [draw.randint(int(0.8 * size), size) if varied else size for size in (input_tokens, output_tokens)]
        for _ in range(count)
    ]
    return Workload([pair[0] for pair in lengths], [pair[1] for pair in lengths], [0.0] * count, clients)


def load_points() -> list[Point]:
    return [
        Point(name, family["source"], family["engine"], family["shapes"], *point)
        for name, family in data.read_json(STORE)["families"].items()
        for point in family["points"]
    ]


def import_points(path: Path) -> None:
    """Replaces the bundled points with those of a CSV that has the columns which docs/accuracy.md lists."""
    families: dict[str, Any] = {}
    reader = csv.DictReader(io.StringIO(read_text(path, CatalogError)))
    try:
        for row in reader:
            point = [row["kv_dtype"] or None, *(int(row[key]) for key in ("isl", "osl", "concurrency"))]
            point += [float(row["ttft_ms"]), float(row["tpot_ms"])]
            families.setdefault(row["family"], _family(row))["points"].append(point)
    except KeyError as column:
        raise CatalogError(f"{path}: the column {column} is missing; add it") from None
    except (TypeError, ValueError) as problem:
        raise CatalogError(f"{path}, line {reader.line_num}: {problem}") from None
    if not families:
        raise CatalogError(f"{path} has no measurements")
    data.write_json(data.FOLDER / STORE, {"families": families})


def _family(row: dict[str, str]) -> dict[str, Any]:
    engine = {key: row[key] for key in ("mode", "model", "hardware", "backend")}
    if row["model"] in _UNQUANTIZED and row["gemm_quant"] != "bfloat16":
        engine |= {f"{part}_quant_mode": row[f"{part}_quant"] for part in ("gemm", "moe") if row[f"{part}_quant"]}
    prefixes = {"aggregated": ""} if row["mode"] == "aggregated" else {"prefill": "prefill_", "decode": ""}
    shapes = {role: [int(row[prefix + name]) for name in _SHAPE] for role, prefix in prefixes.items()}
    return {"source": row["source"], "engine": engine, "shapes": shapes, "points": []}
