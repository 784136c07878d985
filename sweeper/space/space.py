"""A search's YAML as a set of legal candidates."""

import itertools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np

from simcore.config import Deployment, validate
from simcore.config.base import Role
from simcore.config.engine import ROLES, Engine
from simcore.config.timing import ForwardModel
from simcore.errors import ConfigError, SweeperError
from sweeper.space import checks
from sweeper.space.domains import Floats, Ints, KeyPath, Knob, combinations
from sweeper.space.layouts import Layouts, census
from sweeper.space.settings import Settings
from sweeper.space.template import BACKEND, HARDWARE, MODE, POLICY, WORKERS, applies, read_template
from sweeper.space.workers import Kind, Refusal, barred_shares, census_tunings, refusal, shapes_of

# A point is a row of integers: its branch, its layout, and for each free knob the position of its value.
BRANCH, KINDS, REPLICAS, FREE = 0, (1, 3), (2, 4), 5
Point = tuple[int, ...]

_STRUCTURAL = {"hardware", "gemm_quant_mode", "moe_quant_mode", "kvcache_quant_mode"}


@dataclass(frozen=True)
class Exclusion:
    """Candidates that the YAML names but that are never replayed."""

    category: str
    reason: str  # that of one example
    count: int


@dataclass(frozen=True)
class Branch:
    """One choice of mode, backend, hardware, precisions and router, which decides what else there is to choose."""

    values: Mapping[KeyPath, Any]
    example: Deployment
    layouts: Layouts
    sizes: tuple[int, ...]  # of each free knob; 1 where it does not apply

    @property
    def roles(self) -> tuple[Role, ...]:
        return ROLES[self.values[MODE]]


class SearchSpace:
    """The deployment schema with some leaves replaced by domains, less the candidates that could not run."""

    def __init__(self, raw: Mapping[str, Any]) -> None:
        self.raw = deepcopy(dict(raw))
        settings = validate(Settings, {key: raw[key] for key in Settings.model_fields if key in raw})
        deployment = {key: value for key, value in raw.items() if key not in Settings.model_fields}
        template = read_template(deployment, settings.optimization.hardware)
        self.optimization, self.optimizer = settings.optimization, settings.optimizer
        self.template = template
        self.least_gpus = self.optimization.constraints.min_candidate_gpus or 1
        self.most_gpus = self.optimization.constraints.max_candidate_gpus
        self.branch_knobs = [knob for knob in template.knobs.values() if _decides_branch(knob.path)]
        self.free = [
            knob
            for path, knob in template.knobs.items()
            if not _decides_branch(path) and path[-1] not in _STRUCTURAL and "parallelism" not in path
        ]
        self._tunings = {
            role: {FREE + n: knob for n, knob in enumerate(self.free) if knob.path[:3] == (*WORKERS, role)}
            for roles in ROLES.values()
            for role in roles
        }
        self.branches: list[Branch] = []
        self.kinds: list[Kind] = []
        self.size = 0
        self._counts: dict[str, int] = defaultdict(int)
        self._reasons = {"gpu_budget": f"outside the budget of {self.least_gpus} to {self.most_gpus} GPUs"}
        self._allows = lru_cache(maxsize=50_000)(self._allows_worker)

        examples = checks.validate_branches(template, self._branch_values())
        self.evaluation = examples[0][1].evaluation
        self.warnings = checks.check_question(template, self.optimization, [example for _, example in examples])
        pins = {role: w.timing.forward_model for _, example in examples for role, w in example.engine.roles.items()}
        inherited = examples[0][1].engine.forward_model
        self.agg_forward_model: ForwardModel = pins.get("aggregated", inherited)
        self.prefill_forward_model: ForwardModel = pins.get("prefill", inherited)
        self.decode_forward_model: ForwardModel = pins.get("decode", inherited)
        for values, example in examples:
            self._add_branch(values, example)
        self.excluded = [Exclusion(name, self._reasons[name], n) for name, n in sorted(self._counts.items()) if n > 0]
        if self.optimizer.algorithm == "grid" and self.size > self.optimizer.max_trials:
            self.warnings.append(
                f"`algorithm: grid` will try only the first {self.optimizer.max_trials:,} of {self.size:,} candidates; "
                "raise `optimizer.max_trials`, or use `bayesian`"
            )
        if not self.branches:
            why = "; ".join(f"{found.count:,} excluded, {found.category}: {found.reason}" for found in self.excluded)
            raise SweeperError(
                f"no candidate is legal ({why or self._reasons['gpu_budget']}); widen `parallelism`, or raise "
                "`optimization.constraints.max_candidate_gpus`"
            )

    @classmethod
    def from_mapping(cls, raw: Mapping[str, Any], source: str = "") -> Self:
        try:
            return cls(raw)
        except SweeperError as error:
            raise type(error)(f"{source}: {error}" if source else str(error)) from None

    def examples(self) -> list[Deployment]:
        """Legal deployments that between them name every input file."""
        firsts = {branch.values[MODE]: index for index, branch in reversed(list(enumerate(self.branches)))}
        found = []
        for index in firsts.values():
            points = self.sample(np.random.default_rng(0), 2000, index).tolist()
            found += [
                validate(Deployment, self.deployment(p)) for p in itertools.islice(filter(self.allows, points), 1)
            ]
        return found

    def settings(self, point: Sequence[int]) -> dict[KeyPath, Any]:
        branch = self.branches[point[BRANCH]]
        values = dict(branch.values)
        for side in range(len(branch.roles)):
            values |= self.kinds[point[KINDS[side]]].settings(point[REPLICAS[side]])
        for knob, position in zip(self.free, point[FREE:], strict=True):
            if applies(knob.path, branch.values):
                values[knob.path] = knob.values[position]
        return values

    def deployment(self, point: Sequence[int]) -> dict[str, Any]:
        return self.template.fill(self.settings(point))

    def totals(self, points: Ints) -> tuple[Floats, Floats]:
        """Each point's GPUs, and their cost for an hour; a GPU without a price counts as 1."""
        pools = self._footprints[points[:, KINDS]] * points[:, REPLICAS, None]
        both = pools[:, 0] + pools[:, 1] * (points[:, KINDS[0]] != points[:, KINDS[1]])[:, None]
        return both[:, 0], both[:, 1]

    @cached_property
    def _footprints(self) -> Floats:
        prices = self.evaluation.gpu_hour_prices or {}
        cards = [self.engine(kind, {}).hardware_of(kind.role) for kind in self.kinds]
        return np.array(
            [[k.shape.gpus, k.shape.gpus * prices.get(c, 1.0)] for k, c in zip(self.kinds, cards, strict=True)]
        )

    def engine(self, kind: Kind, tuning: Mapping[KeyPath, Any]) -> Engine:
        """An engine in which only `kind`'s role is meant to be read."""
        return self._engine({**self.branches[kind.branch].values, **kind.settings(1), **tuning})

    def tunings(self, role: Role) -> dict[int, Knob]:
        """The role's scheduler and cache knobs, by their column in a point."""
        return self._tunings[role]

    def allows(self, point: Sequence[int]) -> bool:
        """Whether each role can run with the scheduler and cache settings of a point whose layout is legal."""
        for index in {point[column] for column in KINDS}:
            if not self._allows(index, tuple(point[column] for column in self.tunings(self.kinds[index].role))):
                return False
        return True

    def sample(self, rng: np.random.Generator, count: int, branch: int | None = None) -> Ints:
        """Points of legal layouts, with repeats. Branches are equally likely, however large."""
        chosen = rng.integers(len(self.branches), size=count) if branch is None else np.full(count, branch)
        points = np.column_stack(
            [chosen, np.zeros((count, 4), dtype=np.int64), *(k.draw(rng, count) for k in self.free)]
        )
        for index in np.unique(chosen):
            rows, found = np.flatnonzero(chosen == index), self.branches[index]
            points[rows, 1:FREE] = found.layouts.at(rng.integers(found.layouts.count, size=len(rows)))
            points[rows, FREE:] *= np.array(found.sizes, dtype=np.int64) > 1
        return points

    @cached_property
    def extent(self) -> int:
        """How many points have a legal layout: `size`, and those that `allows` refuses."""
        return sum(branch.layouts.count * math.prod(branch.sizes) for branch in self.branches)

    def slice(self, start: int, stop: int) -> Ints:
        """The points at these positions of `extent`, in a fixed order."""
        parts = [np.empty((0, FREE + len(self.free)), dtype=np.int64)]
        for index, branch in enumerate(self.branches):
            extent = branch.layouts.count * math.prod(branch.sizes)
            if stop > 0 and start < extent:
                ranks, columns = np.arange(max(start, 0), min(stop, extent)), []
                for size in reversed(branch.sizes):
                    ranks, position = np.divmod(ranks, size)
                    columns.append(position)
                parts.append(np.column_stack([np.full(len(ranks), index), branch.layouts.at(ranks), *columns[::-1]]))
            start, stop = start - extent, stop - extent
        return np.concatenate(parts)

    def _branch_values(self) -> list[dict[KeyPath, Any]]:
        workers = self.template.shared["engine"]["workers"]
        cards = [self.template.knobs.get((*WORKERS, role, "hardware")) for role in ROLES["disaggregated"]]
        overridden = all(
            None not in knob.values if knob else (workers.get(role) or {}).get("hardware")
            for role, knob in zip(ROLES["disaggregated"], cards, strict=True)
        )
        found = []
        for values in combinations(self.branch_knobs):
            # Where both pools name their own cards, the engine's would only repeat each candidate.
            unused = overridden and values[MODE] == "disaggregated" and HARDWARE in values
            if not unused or values[HARDWARE] == self.template.knobs[HARDWARE].values[0]:
                found.append(values)
        return found

    def _add_branch(self, values: dict[KeyPath, Any], example: Deployment) -> None:
        surveys = [self._survey(values, example.engine, role) for role in ROLES[values[MODE]]]
        sizes = tuple(len(knob.values) if applies(knob.path, values) else 1 for knob in self.free)
        counts = census([kinds for kinds, _ in surveys], self.least_gpus, self.most_gpus)
        if not any(self.template.presets.get(role, []) is None for role in ROLES[values[MODE]]):
            counts["gpu_budget"] = math.prod(named for _, named in surveys) - sum(counts.values())
        for category, count in counts.items():
            if category:
                self._counts[category] += round(count * math.prod(sizes))
        numbers = itertools.count(len(self.kinds))
        usable = [{next(numbers): kind for kind in kinds if kind.allowed > 1e-9} for kinds, _ in surveys]
        layouts = Layouts(usable, self.least_gpus, self.most_gpus)
        if layouts.count:
            self.size += round(counts[None] * math.prod(sizes))
            self.kinds += [kind for kinds in usable for kind in kinds.values()]
            self.branches.append(Branch(values, example, layouts, sizes))

    def _survey(self, values: Mapping[KeyPath, Any], engine: Engine, role: Role) -> tuple[list[Kind], int]:
        """The role's kinds within the budget, barred ones too, and how many pools the YAML names for it."""
        shapes, named = shapes_of(self.template, engine, role, self.most_gpus)
        own = [k for path, k in self.template.knobs.items() if path[:3] == (*WORKERS, role) and path[-1] in _STRUCTURAL]
        tunings = census_tunings(list(self.tunings(role).values()))
        kinds = []
        for choice in combinations(own):
            engines = [self._try_engine({**values, **choice, **tuning}) for tuning in tunings]
            for shape, replicas in shapes.items():
                refusals = [e if isinstance(e, Refusal) else refusal(e, role, shape) for e in engines]
                for found in filter(None, refusals):
                    self._reasons.setdefault(*found)
                kinds.append(Kind(len(self.branches), role, choice, shape, replicas, barred_shares(refusals)))
        return kinds, named * math.prod(len(knob.values) for knob in own)

    def _engine(self, values: Mapping[KeyPath, Any]) -> Engine:
        return validate(Engine, self.template.fill(values)["engine"])

    def _try_engine(self, values: Mapping[KeyPath, Any]) -> Engine | Refusal:
        try:
            return self._engine(values)
        except ConfigError as error:  # a value that only another backend takes
            return Refusal("backend_topology", str(error))

    def _allows_worker(self, index: int, positions: Point) -> bool:
        kind = self.kinds[index]
        knobs = self.tunings(kind.role).values()
        tuning = {knob.path: knob.values[position] for knob, position in zip(knobs, positions, strict=True)}
        engine = self._try_engine({**self.branches[kind.branch].values, **kind.values, **tuning})
        return not isinstance(engine, Refusal) and refusal(engine, kind.role, kind.shape) is None


def _decides_branch(path: KeyPath) -> bool:
    return path in (MODE, BACKEND, POLICY) or (len(path) == 2 and path[-1] in _STRUCTURAL)
