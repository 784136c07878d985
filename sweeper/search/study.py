"""The search as an Optuna study: points as parameters, and verdicts as values."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler, NSGAIISampler, RandomSampler, TPESampler
from optuna.storages.journal import BaseJournalBackend
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from sweeper.search.history import History
from sweeper.space.domains import Knob, nearest_index
from sweeper.space.space import BRANCH, KINDS, Point, SearchSpace
from sweeper.space.template import applies

CONSTRAINT = "sla_miss"
POPULATION = 32


class Parameters:
    """Translates between points and Optuna's parameters. Any parameters are taken to the nearest legal point."""

    def __init__(self, space: SearchSpace) -> None:
        self._space = space
        self._labels: dict[str, list[str]] = {}
        most: dict[str, int] = {}
        for kind in sorted(space.kinds, key=lambda kind: kind.shape.gpus):
            if kind.label not in self._labels.setdefault(kind.role, []):
                self._labels[kind.role].append(kind.label)
            most[kind.role] = max(most.get(kind.role, 1), min(int(kind.replicas[-1]), space.most_gpus))
        self._kinds = {(kind.branch, kind.role, kind.label): index for index, kind in enumerate(space.kinds)}
        self.distributions: dict[str, BaseDistribution] = {
            knob.name: _distribution(knob) for knob in (*space.branch_knobs, *space.free) if len(knob.values) > 1
        }
        for role, labels in self._labels.items():
            self.distributions[_name(role, "shape")] = CategoricalDistribution(labels)
            self.distributions[_name(role, "replicas")] = IntDistribution(1, most[role], log=True)

    def of(self, point: Sequence[int]) -> dict[str, Any]:
        """Only those that apply to the point's mode and router."""
        space = self._space
        named = {".".join(path): value for path, value in space.settings(point).items()}
        for side, role in enumerate(space.branches[point[BRANCH]].roles):
            named[_name(role, "shape")] = space.kinds[point[KINDS[side]]].label
        return {name: named[name] for name in self.distributions if name in named}

    def suggest(self, trial: optuna.Trial) -> Point:
        """Asks the trial's sampler for each parameter that applies."""
        space = self._space
        wanted = {knob.path: self._value(trial, knob) for knob in space.branch_knobs}
        index = min(
            range(len(space.branches)),
            key=lambda n: sum(space.branches[n].values[path] != value for path, value in wanted.items()),
        )
        branch, kinds, replicas = space.branches[index], [], []
        for role in branch.roles:
            labels = self._labels[role]
            place = labels.index(self._ask(trial, _name(role, "shape")))
            nearby = (labels[n] for n in sorted(range(len(labels)), key=lambda n: abs(n - place)))
            kinds.append(
                next(self._kinds[index, role, label] for label in nearby if (index, role, label) in self._kinds)
            )
            replicas.append(self._ask(trial, _name(role, "replicas")))
        positions = [self._position(trial, k) if applies(k.path, branch.values) else 0 for k in space.free]
        return (index, *branch.layouts.nearest(kinds, replicas).tolist(), *positions)

    def fix(self, trial: optuna.Trial, point: Point) -> None:
        """Has a trial that was enqueued with the point's parameters take them."""
        for name in self.of(point):
            self._ask(trial, name)

    def _position(self, trial: optuna.Trial, knob: Knob) -> int:
        value = self._value(trial, knob)
        return int(nearest_index(knob.numbers, value)) if knob.is_numeric else knob.values.index(value)

    def _value(self, trial: optuna.Trial, knob: Knob) -> Any:
        return self._ask(trial, knob.name) if len(knob.values) > 1 else knob.values[0]

    def _ask(self, trial: optuna.Trial, name: str) -> Any:
        match self.distributions[name]:
            case CategoricalDistribution(choices=choices):
                return trial.suggest_categorical(name, choices)
            case IntDistribution(low=low, high=high, log=log):
                return trial.suggest_int(name, low, high, log=log)
            case FloatDistribution(low=low, high=high, log=log):
                return trial.suggest_float(name, low, high, log=log)


def _name(role: str, key: str) -> str:
    return f"engine.workers.{role}.parallelism.{key}"


def _distribution(knob: Knob) -> BaseDistribution:
    if not knob.is_numeric:
        return CategoricalDistribution(knob.values)
    low, high = knob.values[0], knob.values[-1]
    log = knob.scale != "linear" and low > 0
    whole = knob.scale != "choices" and isinstance(low, int)
    return IntDistribution(low, high, log=log) if whole else FloatDistribution(low, high, log=log)


class _Breeder(NSGAIISampler):
    """NSGA-II for a study that is rebuilt for each batch: the elite of all its trials are the parents."""

    _parents: list[FrozenTrial] | None = None

    def get_trial_generation(self, study: optuna.Study, trial: FrozenTrial) -> int:
        return 1

    def get_parent_population(self, study: optuna.Study, generation: int) -> list[FrozenTrial]:
        if generation == 0:
            return []
        if self._parents is None:
            enough = len(self.get_population(study, 0)) >= POPULATION
            self._parents = self.select_parent(study, generation) if enough else []
        return self._parents

    def get_population(self, study: optuna.Study, generation: int) -> list[FrozenTrial]:
        return study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])


def make_sampler(algorithm: str, seed: int) -> BaseSampler:
    if algorithm == "nsga2":
        return _Breeder(population_size=POPULATION, seed=seed)
    return TPESampler(seed=seed) if algorithm in ("bayesian", "tpe") else RandomSampler(seed=seed)


def create_study(space: SearchSpace, sampler: BaseSampler | None = None, storage: Any = None) -> optuna.Study:
    directions = [
        StudyDirection.MAXIMIZE if goal.rises else StudyDirection.MINIMIZE for goal in space.optimization.goals
    ]
    return optuna.create_study(study_name="sweeper", directions=directions, sampler=sampler, storage=storage)


@contextmanager
def quiet() -> Iterator[None]:
    """Optuna logs each study and trial, and each parameter that TPE samples on its own."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)


class MemoryJournal(BaseJournalBackend):
    """Gathers a journal to be written whole. Optuna's file backend locks and syncs for every trial."""

    def __init__(self) -> None:
        self._logs: list[dict[str, Any]] = []

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        return self._logs[log_number_from:]

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        self._logs += logs

    def text(self) -> str:
        return "".join(json.dumps(log) + "\n" for log in self._logs)


def told(space: SearchSpace, values: list[float] | None, miss: float) -> tuple[list[float], float]:
    """What Optuna is told: the objectives, and a graded constraint.

    A failure is told as a bad result, because TPE would keep returning to one that it could not see.
    """
    if values and not math.isnan(values[0]):
        return values, miss
    return [0.0 if goal.rises else math.inf for goal in space.optimization.goals], miss if miss > 0 else 100.0


def frozen_trials(
    space: SearchSpace, parameters: Parameters, history: History, rows: Iterable[int]
) -> list[FrozenTrial]:
    trials = []
    for row in rows:
        values, miss = told(space, history.values[row].tolist(), float(history.misses[row]))
        params = parameters.of(history.points[row].tolist())
        trials.append(
            optuna.trial.create_trial(
                values=values,
                params=params,
                distributions={name: parameters.distributions[name] for name in params},
                constraints={CONSTRAINT: miss},
                user_attrs={"candidate_id": f"candidate-{row + 1:06d}"},
            )
        )
    return trials
