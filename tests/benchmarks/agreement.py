"""Compares the replay with AISimulate's on random fixed-timing deployments: python -m tests.benchmarks.agreement"""

import argparse
import json
import tempfile
from pathlib import Path
from random import Random

import simcore
from tests.benchmarks import aisimulate

METRICS = ("mean_ttft_ms", "mean_tpot_ms", "output_throughput_tok_s")


def draw(rng):
    backend, mode = rng.choice(["vllm", "sglang", "trtllm"]), rng.choice(["aggregated", "disaggregated"])
    prompt, output, turns = rng.randint(50, 3000), rng.randint(8, 400), rng.choice([1, 1, 3])
    block_size, caching = rng.choice([16, 32, 64]), rng.random() < 0.6
    timing = {"type": "fixed", "prefill_ms": rng.choice([23, 50, 110]), "decode_ms": rng.choice([4, 7, 12])}

    def worker():
        ranks = rng.choice([1, 1, 1, 2])
        blocks = int(((prompt + output) * turns // block_size + 3) * rng.choice([2.2, 5, 12, 100]))
        # AISimulate ignores SGLang's token budget.
        budget = {} if backend == "sglang" else {"max_batched_tokens": rng.choice([512, 2048, 8192])}
        return {
            "timing": timing,
            "parallelism": {"replicas": rng.randint(1, 3), "attention_data": ranks, "moe_expert": ranks},
            "scheduler": {"max_sequences": rng.choice([4, 16, 256]), **budget},
            "kv_cache": {
                "block_size": block_size,
                "prefix_caching": caching,
                "capacity": {"type": "fixed", "blocks": blocks},
            },
        }

    engine = {"model": "MiniMaxAI/MiniMax-M2.7", "hardware": "h200_sxm", "backend": backend, "mode": mode}
    if mode == "aggregated":
        engine["workers"] = {"aggregated": worker()}
    else:
        engine["workers"] = {"prefill": worker(), "decode": worker()}
        engine["kv_transfer"] = {
            "bytes_per_token": 100_000,
            "bandwidth_gb_per_second": rng.choice([5, 50]),
            "timing_mode": rng.choice(["full_prompt", "destination_missing"]),
        }
    unit, source = "requests", {"type": "synthetic", "input_tokens": prompt, "output_tokens": output}
    if turns > 1:
        unit, source = (
            "sessions",
            {"type": "synthetic-session", "session": {"turns": turns, "inter_turn_delay_ms": 203}},
        )
        source |= {"new_input_tokens_per_turn": prompt, "output_tokens_per_turn": output}
    load = {"type": rng.choice(["concurrency", "poisson", "constant_rate"])}
    if load["type"] == "concurrency":
        load["concurrency"] = rng.randint(2, 32)
    else:
        load[f"{unit}_per_second"] = rng.choice([1.3, 4.1, 11.3])
    return {"engine": engine, "traffic": {"source": source, "load": load, "stop": {unit: rng.randint(40, 120)}}}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=30, help="deployments that AISimulate must finish")
    aisimulate.add_environment_option(parser)
    options = parser.parse_args()
    command = [aisimulate.install(options.aisimulate)]
    worst, seed = [], -1
    print("seed backend mode preemptions | differences in", *METRICS)
    while len(worst) < options.count:
        seed += 1
        config = draw(Random(seed))
        ours = simcore.predict(config).metrics
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "deployment.yaml")
            path.write_text(json.dumps(config))
            _, theirs = aisimulate.run(command, "predict", path, timeout=60)
        label = f"{seed:3} {config['engine']['backend']:7} {config['engine']['mode']:14} {ours['preemptions']:4} |"
        if theirs is None:
            print(label, "AISimulate failed or hung", flush=True)
            continue
        differences = [ours[name] / theirs[name] - 1 for name in METRICS]
        worst.append(max(map(abs, differences)))
        print(label, *(f"{difference:+7.2%}" for difference in differences), flush=True)
    print(f"{sum(w < 1e-9 for w in worst)} equal, {sum(w <= 0.02 for w in worst)} within 2%, of {len(worst)}")


if __name__ == "__main__":
    main()
