"""Shows how time and memory grow with the replay's size: python -m tests.benchmarks.scaling"""

import resource
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import simcore


def deployment(requests=100_000, replicas=4, output_tokens=100, clients=None):
    # The rate keeps each replica as busy, whatever the other settings.
    load = {"type": "poisson", "requests_per_second": 2000 * replicas / output_tokens}
    return {
        "engine": {
            "model": "meta-llama/Meta-Llama-3.1-8B",
            "hardware": "h200_sxm",
            "workers": {"aggregated": {"parallelism": {"replicas": replicas}}},
        },
        "traffic": {
            "source": {"type": "synthetic", "input_tokens": 512, "output_tokens": output_tokens},
            "load": {"type": "concurrency", "concurrency": clients} if clients else load,
            "stop": {"requests": requests},
        },
    }


CASES = {
    "100,000 requests, 4 replicas, 512 in and 100 out": deployment(),
    "Ten times the requests": deployment(requests=1_000_000),
    "Ten times the replicas": deployment(replicas=40),
    "Ten times the output": deployment(output_tokens=1000),
    "One client, 10,000 out": deployment(requests=2000, replicas=1, output_tokens=10_000, clients=1),
}


def measure(config):
    simcore.predict(deployment(requests=10))
    started = time.process_time()
    prediction = simcore.predict(config)
    seconds = time.process_time() - started
    steps = prediction.sections["utilization"]["aggregated"]["steps"]
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    return prediction.metrics["completed_requests"], steps, seconds, megabytes


def main():
    print("| Replay | Steps | CPU time | Peak memory | For each request | For each step |")
    for name, config in CASES.items():
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            requests, steps, seconds, megabytes = fresh.submit(measure, config).result()
        each = 1e9 * seconds / requests, 1e9 * seconds / steps
        print(f"| {name} | {steps:,} | {seconds:.2f} s | {megabytes:.0f} MB | {each[0]:,.0f} ns | {each[1]:,.0f} ns |")


if __name__ == "__main__":
    main()
