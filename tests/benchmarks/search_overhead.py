"""Times the search itself, without replays: python -m tests.benchmarks.search_overhead SEARCH.yaml [PATH=VALUE ...]

Verdicts are drawn from a few real ones, so that 100,000 trials cost only what the sampler costs.
"""

import resource
import sys
import time
from pathlib import Path

from simcore.config import read_yaml
from sweeper.search import Search
from sweeper.space import SearchSpace
from tests.searches import verdict_of

REAL_VERDICTS = 320


def main():
    started = time.process_time()
    space = SearchSpace.from_mapping(read_yaml(Path(sys.argv[1]), sys.argv[2:]))
    search, trials, replaying, mark = Search(space), [], 0.0, (0, 0.0)
    while batch := search.ask():
        paused = time.process_time()
        for proposal in batch:
            real = proposal.number < REAL_VERDICTS
            verdict = verdict_of(space, proposal.deployment) if real else trials[proposal.number % REAL_VERDICTS][1]
            trials.append((proposal.key, verdict))
        replaying += time.process_time() - paused
        search.tell([verdict for _, verdict in trials[-len(batch) :]])
        if len(trials) - mark[0] >= search.total / 5 or len(trials) == search.total:
            spent = time.process_time() - started - replaying
            each = 1000 * (spent - mark[1]) / (len(trials) - mark[0])
            print(f"{len(trials):>7,} trials: {spent:.1f} s of CPU so far, {each:.2f} ms a trial lately")
            mark = len(trials), spent
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")
    started, resumed = time.process_time(), Search(space)
    for _ in range(resumed.restore(trials), len(trials), space.optimizer.parallelism):
        resumed.tell([trials[proposal.number][1] for proposal in resumed.ask()])
    print(f"resuming: {time.process_time() - started:.1f} s of CPU")


if __name__ == "__main__":
    main()
