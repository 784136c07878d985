"""Steps from a point to legal points near it."""

import numpy as np

from sweeper.space.domains import Ints, nearest_index
from sweeper.space.space import BRANCH, FREE, KINDS, REPLICAS, SearchSpace


def first_rows(rows: Ints) -> Ints:
    """The position of the first of each set of equal rows, in order. Rows are compared by a 64-bit hash."""
    mixed = rows @ np.random.default_rng(0).integers(1, 2**62, rows.shape[1])
    return np.sort(np.unique(mixed, return_index=True)[1])


def distinct(points: Ints) -> Ints:
    return points[first_rows(points)]


def neighbours(space: SearchSpace, parents: Ints, donors: Ints, rng: np.random.Generator) -> Ints:
    """Each parent with a few changes, less those whose layout is then illegal. Some take a donor's layout."""
    points, count = parents.copy(), len(parents)
    chance = 1.5 / (4 + sum(len(knob.values) > 1 for knob in space.free))
    crossed = rng.random(count) < chance / 2
    points[crossed, :FREE] = donors[rng.integers(len(donors), size=int(crossed.sum())), :FREE]

    gpus = np.array([kind.shape.gpus for kind in space.kinds])
    # Kinds are numbered by branch and role, so those that may stand in for one another are a run.
    groups = np.cumsum(
        [0, *((a.branch, a.role) != (b.branch, b.role) for a, b in zip(space.kinds, space.kinds[1:], strict=False))]
    )
    starts, sizes = np.searchsorted(groups, groups), np.bincount(groups)[groups]
    for kind, replicas in zip(KINDS, REPLICAS, strict=True):
        old = points[:, kind]
        new = np.where(rng.random(count) < chance, starts[old] + rng.integers(sizes[old]), old)
        wanted = points[:, replicas] * np.where(rng.random(count) < 0.7, gpus[old] / gpus[new], 1)
        step = np.ceil(np.abs(rng.normal(0, 0.2, count)) * wanted) * rng.choice([-1, 1], count)
        points[:, kind], points[:, replicas] = (
            new,
            np.maximum(np.rint(wanted + step * (rng.random(count) < 2 * chance)), 1),
        )

    for column, knob in enumerate(space.free, FREE):
        rows = np.flatnonzero(rng.random(count) < chance * (1 + (knob.path[0] == "traffic")))
        old, way = points[rows, column], rng.choice([-1, 1], len(rows))
        new = nearest_index(
            knob.positions, knob.positions[old] + way * np.exp(rng.uniform(np.log(0.003), 0, len(rows)))
        )
        points[rows, column] = np.clip(np.where(new == old, old + way, new), 0, len(knob.values) - 1)

    legal = np.zeros(count, dtype=bool)
    for index in np.unique(points[:, BRANCH]):
        rows, branch = np.flatnonzero(points[:, BRANCH] == index), space.branches[index]
        if len(branch.roles) == 1:
            points[rows, 3:FREE] = points[rows, 1:3]
        points[rows, FREE:] *= np.array(branch.sizes, dtype=np.int64) > 1
        legal[rows] = branch.layouts.holds(points[rows, 1:FREE])
    return points[legal]
