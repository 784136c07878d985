"""Small fixed-timing deployments, whose results can be worked out by hand."""

import json

import simcore

P, D = 50.0, 8.0


def worker(blocks=4096, block_size=16, caching=True, parallelism=None, **scheduler):
    return {
        "timing": {"type": "fixed", "prefill_ms": P, "decode_ms": D},
        "kv_cache": {
            "block_size": block_size,
            "prefix_caching": caching,
            "capacity": {"type": "fixed", "blocks": blocks},
        },
        "parallelism": parallelism or {},
        "scheduler": scheduler,
    }


def clients(count, requests, input_tokens=64, output_tokens=10):
    return {
        "source": {"type": "synthetic", "input_tokens": input_tokens, "output_tokens": output_tokens},
        "load": {"type": "concurrency", "concurrency": count},
        "stop": {"requests": requests},
    }


def trace(folder, rows):
    """Rows are (arrival, prompt, output, text). Rows with the same text share their prompt."""
    path = folder / "trace.jsonl"
    lines = [
        {
            "timestamp": arrival,
            "input_length": prompt,
            "output_length": output,
            "hash_ids": [text * 10_000 + block for block in range(-(-prompt // 16))],
        }
        for arrival, prompt, output, text in rows
    ]
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return {"source": {"type": "trace", "paths": [str(path)], "block_size": 16}, "load": {"type": "trace_timestamps"}}


def deployment(traffic, *workers, router=None, sla=None, **engine):
    roles = ("aggregated",) if len(workers) == 1 else ("prefill", "decode")
    return {
        "engine": {
            "model": "Qwen/Qwen3-32B-FP8",
            "hardware": "h200_sxm",
            "mode": "aggregated" if len(workers) == 1 else "disaggregated",
            "workers": dict(zip(roles, workers, strict=True)),
            **engine,
        },
        "traffic": traffic,
        "router": router or {},
        "evaluation": {"sla": sla or {}},
    }


def predict(*arguments, **settings):
    return simcore.predict(deployment(*arguments, **settings), capture=True)
