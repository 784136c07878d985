"""The time, memory and page size of a campaign's report. Run as `python -m tests.benchmarks.report_size`."""

import random
import resource
import tempfile
import time
from pathlib import Path

from sweeper.report import campaign_report
from tests.sweeper.report.ledgers import campaign, multiplied, search


def main():
    for count in (320, 100_000):
        with tempfile.TemporaryDirectory() as folder:
            recorded = campaign(Path(folder), search(), lambda found, n=count: multiplied(found, n, random.Random(0)))
            started = time.process_time()
            page = campaign_report(*recorded)
            seconds, peak = time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            print(f"{count:>7,} candidates: {seconds:.1f} CPU s, page {len(page) >> 10} KiB, peak {peak >> 10} MiB")


if __name__ == "__main__":
    main()
