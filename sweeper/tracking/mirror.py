"""Brings an MLflow store level with a ledger, with one run for each candidate.

All that is known of earlier attempts is in the store. A run gets its identifying tags in the call that creates it, and
its final status last, so a run that is still RUNNING is one to finish. The parent's cursor says below which number
every run is final, so that those need not be looked at again.
"""

import heapq
import itertools
from collections.abc import Iterator

from mlflow import MlflowClient
from mlflow.entities import Run, RunTag

from simcore.config import dump_yaml
from sweeper.campaign.folder import REPORT
from sweeper.ledger import End, Ledger, candidate_id
from sweeper.summary import params
from sweeper.tracking import runs
from sweeper.tracking.store import Store

_PARENT = "mlflow.parentRunId"
_CURSOR = "sweeper.logged_below"
# Candidates whose ids differ in the last two digits are looked up together.
_BLOCK = 100


class Mirror:
    def __init__(self, client: MlflowClient, store: Store, ledger: Ledger) -> None:
        self._client = client
        self._store = store
        self._ledger = ledger
        self._start = ledger.start
        self._best: list[tuple[float, int]] = []
        self._experiment = ""
        self._parent = ""
        self._forget(new=False)

    @property
    def logged(self) -> int:
        return len(self._ledger) - len(self._pending)

    @property
    def page(self) -> str:
        return f"#/experiments/{self._experiment}/runs"

    def read(self) -> None:
        """Takes in the ledger's new lines."""
        for candidate in self._ledger.scan():
            if candidate.number >= self._cursor:
                self._pending.add(candidate.number)
                heapq.heappush(self._queue, candidate.number)
            if candidate.score is not None:
                heapq.heappush(self._best, (candidate.score, -candidate.number))
                if len(self._best) > self._start.top_n:
                    heapq.heappop(self._best)

    def work(self, *, growing: bool) -> Iterator[bool]:
        """Yields True after each write, and False when waiting for the ledger. After an error, call it again."""
        self._attach()
        published = None
        while True:
            self.read()
            end = self._ledger.last if isinstance(self._ledger.last, End) else None
            leaders = end.leaders if end else [-number for _, number in sorted(self._best, reverse=True)]
            number = next((number for number in leaders if number in self._pending), None)
            if number is None and end and end is not published and self._parent:
                yield from self._publish(end)
                published = end
            elif self._pending:
                self._log(self._oldest() if number is None else number)
                yield True
            elif end or not growing:
                self._close(end)
                return
            else:
                yield False

    # The experiment and the parent

    def _forget(self, *, new: bool, cursor: int = 0) -> None:
        """Starts again from what a parent's cursor says. Under a new parent there is nothing to look up."""
        self._cursor = self._saved_cursor = cursor
        self._queue = [number for number in self._ledger if number >= cursor]
        self._pending = set(self._queue)
        self._all_known = new
        self._known_blocks: dict[int, bool] = {}
        self._run_ids: dict[int, str] = {}
        self._final: set[int] = set()
        self._writes = 0

    def _attach(self) -> None:
        self._experiment = self._find_experiment()
        if self._start.command == "predict":
            return
        # A server that hung may have made a parent after we gave up on it. The one in use has a cursor.
        parents = sorted(
            self._search(self._ours("tags.kind = 'campaign'")), key=lambda run: _CURSOR not in run.data.tags
        )
        if parents and parents[0].info.run_id == self._parent:
            return
        if parents:
            parent = parents[0]
        else:
            tags = runs.common_tags(self._start, "campaign")
            parent = self._client.create_run(self._experiment, self._start.time_ms, tags, self._start.name[:240])
        run_id, cursor = parent.info.run_id, parent.data.tags.get(_CURSOR)
        if cursor is None:
            self._client.log_text(run_id, dump_yaml(self._start.config), "search.yaml")
            self._client.log_batch(run_id, params=runs.campaign_params(self._start), tags=[RunTag(_CURSOR, "0")])
        else:
            self._client.update_run(run_id, status="RUNNING")
        self._parent = run_id
        self._forget(new=cursor is None, cursor=int(cursor or 0))

    def _find_experiment(self) -> str:
        """A deleted experiment keeps its name, so the next free one is taken."""
        base = runs.experiment_name(self._start)
        for copy in itertools.count(1):
            name = base if copy == 1 else f"{base} ({copy})"
            experiment = self._client.get_experiment_by_name(name)
            if experiment is None:
                break
            if experiment.lifecycle_stage == "active":
                return str(experiment.experiment_id)
        database = self._store.database
        return self._client.create_experiment(
            name,
            (database.parent / "artifacts").as_uri() if database else None,
            # Makes the UI open on the table of runs, not on its pages for LLM traces.
            tags={"mlflow.experimentKind": "custom_model_development"},
        )

    def _ours(self, condition: str) -> str:
        return f"tags.campaign_id = '{self._start.campaign_id}' and {condition}"

    def _children(self, condition: str) -> list[Run]:
        parent = f" and tags.`{_PARENT}` = '{self._parent}'" if self._parent else ""
        return self._search(self._ours(condition) + parent)

    def _search(self, condition: str) -> list[Run]:
        found: list[Run] = []
        token = None
        while True:
            page = self._client.search_runs([self._experiment], condition, max_results=200, page_token=token)
            found += page
            if not (token := page.token):
                return found

    # Candidates

    def _oldest(self) -> int:
        while self._queue[0] not in self._pending:
            heapq.heappop(self._queue)
        return self._queue[0]

    def _look_up(self, block: int) -> None:
        """Learns which of a block's candidates have a run, and which of those are final."""
        prefix = candidate_id(block * _BLOCK - 1)[:-2]
        found = self._children(f"tags.candidate_id LIKE '{prefix}__'")
        self._run_ids = {number: run for number, run in self._run_ids.items() if _block(number) != block}
        for run in sorted(found, key=lambda run: run.info.status != "RUNNING"):
            self._run_ids[_number(run)] = run.info.run_id
            if run.info.status != "RUNNING":
                self._final.add(_number(run))

    def _log(self, number: int) -> None:
        block = _block(number)
        if not self._known_blocks.get(block, self._all_known):
            self._look_up(block)
        # If the write fails, nobody knows how much of it arrived.
        self._known_blocks[block] = False
        if number not in self._final:
            self._write(number)
        self._known_blocks[block] = True
        self._pending.remove(number)
        while self._cursor in self._ledger and self._cursor not in self._pending:
            self._cursor += 1
        if self._cursor >= self._saved_cursor + _BLOCK:
            self._save_cursor()

    def _write(self, number: int) -> None:
        candidate = self._ledger[number]
        if number not in self._run_ids:
            tags = runs.candidate_tags(self._start, candidate) | ({_PARENT: self._parent} if self._parent else {})
            began = candidate.time_ms - round(1000 * candidate.seconds)
            run = self._client.create_run(self._experiment, began, tags, runs.run_name(self._start, candidate))
            self._run_ids[number] = run.info.run_id
        run_id = self._run_ids[number]
        self._client.log_text(run_id, dump_yaml(candidate.deployment), "candidate.yaml")
        self._client.log_batch(run_id, runs.candidate_metrics(candidate), runs.as_params(params(candidate)))
        status = "FAILED" if candidate.status in ("failed", "timed_out") else "FINISHED"
        self._client.set_terminated(run_id, status, candidate.time_ms)
        self._writes += 1
        if self._writes >= 512 and self._writes.bit_count() == 1:
            self._store.analyze()

    def _save_cursor(self) -> None:
        self._client.set_tag(self._parent, _CURSOR, str(self._cursor))
        self._saved_cursor = self._cursor

    # The end

    def _publish(self, end: End) -> Iterator[bool]:
        """Puts the ranking on the parent and on the leaders. A longer search may have displaced earlier ones."""
        wanted = runs.leader_tags(end)
        for run in self._children("tags.leader = 'true'"):
            if _number(run) not in wanted:
                for name in ("pareto", "rank", "leader"):
                    if name in run.data.tags:
                        self._client.delete_tag(run.info.run_id, name)
                yield True
            elif wanted[_number(run)].items() <= run.data.tags.items():
                del wanted[_number(run)]
        for number, tags in wanted.items():
            if number not in self._run_ids:
                for run in self._children(f"tags.candidate_id = '{candidate_id(number)}' and status != 'RUNNING'"):
                    self._run_ids[number] = run.info.run_id
            # The user may have deleted it.
            if number in self._run_ids:
                self._client.log_batch(self._run_ids[number], tags=[RunTag(*tag) for tag in tags.items()])
                yield True
        self._client.log_batch(self._parent, runs.campaign_metrics(self._ledger, end))
        self._client.log_text(self._parent, runs.ranking_csv(self._ledger, end), "ranking.csv")
        self._log_report(self._parent)

    def _log_report(self, run_id: str) -> None:
        report = self._ledger.path.with_name(REPORT)
        if report.is_file() and not report.is_symlink():
            self._client.log_artifact(run_id, str(report))

    def _close(self, end: End | None) -> None:
        # Every candidate's run is final by now. Any other is one that a hung server made after we gave up on it.
        for run in self._search(self._ours("status = 'RUNNING'")):
            if run.info.run_id != self._parent:
                self._client.delete_run(run.info.run_id)
        if self._parent:
            self._save_cursor()
            status = "FINISHED" if end and end.complete else "KILLED"
            self._client.set_terminated(self._parent, status, self._ledger.last.time_ms)
            self._store.analyze()
        elif self._run_ids:
            self._log_report(self._run_ids[0])


def _block(number: int) -> int:
    return (number + 1) // _BLOCK


def _number(run: Run) -> int:
    return int(run.data.tags["candidate_id"].rpartition("-")[2]) - 1
