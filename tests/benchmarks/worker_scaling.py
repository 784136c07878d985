"""Times one search with one Ray worker and with two, on candidates of 50 ms or more. It needs two quiet cores.

python -m tests.benchmarks.worker_scaling [TRIALS] [ROUNDS]
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

from tests.sweeper.campaign import rig

REQUESTS = 36_000


def run(folder, workers):
    """Seconds for the whole command and for the search alone, and the median candidate's."""
    began = time.monotonic()
    flags = ["--output-dir=out", "--overwrite", "--no-track", f"--workers={workers}"]
    command = rig.Process(["-m", "sweeper", "recommend", "-c", "search.yaml", *flags], folder)
    command.popen.wait()
    whole = time.monotonic() - began
    command.finish()
    lines = rig.ledger_lines(folder / "out")
    first = min(line["time_ms"] / 1000 - line["seconds"] for line in lines)
    return whole, lines[-1]["time_ms"] / 1000 - first, statistics.median(line["seconds"] for line in lines)


if __name__ == "__main__":
    trials = int(sys.argv[1]) if sys.argv[1:] else 320
    repeats = int(sys.argv[2]) if sys.argv[2:] else 3
    search = rig.search(trials, REQUESTS, parallelism=16)
    with tempfile.TemporaryDirectory() as name:
        rig.save(search, Path(name) / "search.yaml")
        rounds = [[run(Path(name), workers) for workers in (1, 2)] for _ in range(repeats)]
    one, two = ([statistics.median(column) for column in zip(*runs, strict=True)] for runs in zip(*rounds, strict=True))
    print(f"{trials} trials; medians of {repeats} runs\nworkers  command s  search s  candidate ms")
    for workers, (whole, alone, candidate) in enumerate((one, two), 1):
        print(f"{workers:7}  {whole:9.1f}  {alone:8.1f}  {1000 * candidate:12.0f}")
    print(f"  ratio  {one[0] / two[0]:9.2f}  {one[1] / two[1]:8.2f}")
