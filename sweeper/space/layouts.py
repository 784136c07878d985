"""The layouts of one branch within the GPU budget: counted and indexed, but never listed."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sweeper.space.domains import Floats, Ints
from sweeper.space.workers import Kind


class Layouts:
    """A layout is a row of (kind, replicas, kind, replicas): prefill then decode, or the one pool twice."""

    def __init__(self, roles: Sequence[Mapping[int, Kind]], least: int, most: int) -> None:
        self._least, self._most = least, most
        self._pools = [_pools(kinds, most) for kinds in roles]
        first = self._pools[0][:, 2]
        if len(roles) == 1:
            self._starts = np.arange(len(first))
            partners = (first >= least).astype(np.int64)
        else:
            # The pools are sorted by GPUs, so the decode pools that go with a prefill pool are one run of them.
            second = self._pools[1][:, 2]
            self._starts = np.searchsorted(second, least - first)
            partners = np.searchsorted(second, most - first, side="right") - self._starts
        self._offsets = np.concatenate([[0], np.cumsum(partners)])
        self.count = int(self._offsets[-1])

    def at(self, ranks: Ints) -> Ints:
        first = np.searchsorted(self._offsets, ranks, side="right") - 1
        second = self._starts[first] + ranks - self._offsets[first]
        return np.hstack([self._pools[0][first, :2], self._pools[-1][second, :2]])

    def holds(self, layouts: Ints) -> Any:
        """Which rows are layouts of this branch."""
        found, gpus = np.ones(len(layouts), dtype=bool), np.zeros(len(layouts), dtype=np.int64)
        for side, pools in enumerate(self._pools):
            codes, wanted = pools[:, 0] << 32 | pools[:, 1], layouts[:, 2 * side] << 32 | layouts[:, 2 * side + 1]
            order = np.argsort(codes)
            rows = order[np.minimum(np.searchsorted(codes, wanted, sorter=order), len(codes) - 1)]
            found &= codes[rows] == wanted
            gpus += pools[rows, 2]
        return found & (gpus >= self._least) & (gpus <= self._most)

    def nearest(self, kinds: Sequence[int], replicas: Sequence[int]) -> Ints:
        """The layout most like the one wanted: the same kinds if possible, then the closest replica counts."""
        usable = np.flatnonzero(np.diff(self._offsets))
        first = usable[_closest(self._pools[0][usable], kinds[0], replicas[0])]
        start, count = self._starts[first], self._offsets[first + 1] - self._offsets[first]
        second = _closest(self._pools[-1][start : start + count], kinds[-1], replicas[-1])
        layout: Ints = self.at(np.array([self._offsets[first] + second]))[0]
        return layout


def _pools(kinds: Mapping[int, Kind], most: int) -> Ints:
    """Rows of (kind, replicas, GPUs)."""
    rows = [np.empty((0, 3), dtype=np.int64)]
    for index, kind in kinds.items():
        replicas = kind.replicas[kind.replicas * kind.shape.gpus <= most]
        rows.append(np.column_stack([np.full(len(replicas), index), replicas, replicas * kind.shape.gpus]))
    pools = np.concatenate(rows)
    return pools[np.argsort(pools[:, 2], kind="stable")]


def _closest(pools: Ints, kind: int, replicas: int) -> int:
    return int(np.argmin(100.0 * np.abs(pools[:, 0] - kind) + np.abs(np.log(pools[:, 1] / replicas))))


def census(roles: Sequence[Sequence[Kind]], least: int, most: int) -> dict[str | None, float]:
    """Layouts within the budget by the category of rule that bars them, weighted by the share of tunings barred.

    `None` counts the legal ones. A layout with two faults is booked under its first role's.
    """
    first, *rest = (_by_gpus(kinds, most) for kinds in roles)
    if not rest:
        return {category: float(counts[least:].sum()) for category, counts in first.items()}
    gpus = np.arange(most + 1)
    found: dict[str | None, float] = defaultdict(float)
    for second_fault, second in rest[0].items():
        below = np.concatenate([[0.0], np.cumsum(second)])
        partners = below[most - gpus + 1] - below[np.maximum(least - gpus, 0)]
        for first_fault, counts in first.items():
            found[first_fault or second_fault] += float(counts @ partners)
    return found


def _by_gpus(kinds: Sequence[Kind], most: int) -> dict[str | None, Floats]:
    counts: dict[str | None, Floats] = defaultdict(lambda: np.zeros(most + 1))
    for kind in kinds:
        gpus = kind.replicas * kind.shape.gpus
        for category, share in [(None, kind.allowed), *kind.barred.items()]:
            counts[category][gpus[gpus <= most]] += share
    return counts
