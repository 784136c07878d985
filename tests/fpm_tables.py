"""Small whole-forward tables in the collector's form, and deployments that use them."""

import hashlib
import json

import pyarrow as pa
import pyarrow.parquet as pq

MINIMAX = "MiniMaxAI/MiniMax-M2.7"
TP2 = {"tensor": 2, "moe_tensor": 2}
TP4 = {"tensor": 4, "moe_tensor": 4}


def engine(shape=TP4, timing=None, **keys):
    worker = {"parallelism": shape, "timing": {"forward_model": "fpm", **(timing or {})}}
    return {"model": MINIMAX, "hardware": "h200_sxm", "workers": {"aggregated": worker}, **keys}


def rows(decode_ms=5.0, **identity):
    """A TP4 cell whose prefill takes 10 ms + 0.01 ms a token, and whose decode takes `decode_ms`."""
    cell = {
        "model_path": MINIMAX,
        "system": "h200_sxm",
        "backend": "vllm",
        "backend_version": "0.26.0",
        "tp": 4,
        "pp": 1,
        "dp": 1,
        "moe_tp": 4,
        "moe_ep": 1,
        "cp": 1,
        "gemm_quant_mode": "fp8_block",
        "moe_quant_mode": "fp8_block",
        "kv_cache_dtype": "fp8",
        "fmha_quant_mode": "bfloat16",
        "comm_quant_mode": "half",
        **identity,
    }
    steps = [("prefill", b, t, kv, 10 + t / 100, "n/a") for b in (1, 4) for t in (b, 8192) for kv in (0, 100_000)]
    steps += [("decode", b, 0, kv, decode_ms, "real_kv") for b in (1, 256) for kv in (2 * b, 100_000)]
    names = "workload_kind batch_size total_prefill_tokens total_kv_read_tokens latency_ms kv_seed_regime"
    return [cell | dict(zip(names.split(), step, strict=True)) for step in steps]


def write(folder, rows, **metadata):
    folder.mkdir(parents=True, exist_ok=True)
    table = folder / "fpm_forward_perf.parquet"
    pq.write_table(pa.Table.from_pylist(rows), table)
    stated = {"schema_name": "aic_fpm_forward_perf", "schema_version": 6, "row_count": len(rows)}
    stated["parquet_sha256"] = hashlib.sha256(table.read_bytes()).hexdigest()
    table.with_suffix(".metadata.json").write_text(json.dumps(stated | metadata))
    return table
