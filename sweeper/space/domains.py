"""The values that a search may give one key."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from simcore.config.base import Section

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
KeyPath = tuple[str, ...]

GRID_POINTS = 10_001  # of a range without a step
MAX_STEPS = 1_000_000
Number = Annotated[float, Field(ge=-1e15, le=1e15)]


class Range(Section):
    min: Number
    """The lowest value."""
    max: Number
    """The highest value."""
    step: Annotated[float, Field(gt=0)] | None = None
    """The spacing of a linear range. One of whole numbers needs it."""
    scale: Literal["linear", "log"] = "linear"
    """`log` spreads the trials evenly over ratios."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min > self.max:
            raise ValueError(f"`min` ({self.min:g}) cannot exceed `max` ({self.max:g})")
        if self.scale == "log" and (self.min <= 0 or self.step):
            raise ValueError("`scale: log` needs a `min` above 0, and takes no `step`")
        if self.step and (self.max - self.min) / self.step > MAX_STEPS:
            raise ValueError(f"this is over the limit of {MAX_STEPS:,} steps; raise `step`, or use `scale: log`")
        return self

    def values(self, whole: bool) -> list[Any]:
        if self.step:
            steps = math.floor((self.max - self.min) / self.step + 1e-9)
            grid, digits = self.min + self.step * np.arange(steps + 1), 12
        else:
            grid, digits = (np.geomspace if self.scale == "log" else np.linspace)(self.min, self.max, GRID_POINTS), 6
        if whole:
            return list(map(int, np.unique(np.rint(grid))))
        # Rounding keeps 0.7 + 2 x 0.1 from being written as 0.8999999999999999.
        return sorted({min(max(float(f"{value:.{digits}g}"), self.min), self.max) for value in grid})


class Domain(Section):
    """Stands in a search for the value of a searchable key."""

    choices: Annotated[list[Any], Field(min_length=1)] | None = None
    """The values to try."""
    range: Range | None = None
    """Or the numbers to try."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.choices is None) == (self.range is None):
            raise ValueError("a domain is one of {choices: [...]} and {range: {min, max}}")
        seen: set[object] = set()
        for choice in self.choices or ():
            if isinstance(choice, list | dict | set):
                raise ValueError("each of `choices` is one value, not a list or a mapping")
            if choice in seen:
                raise ValueError(f"`choices` lists {choice} twice; remove one")
            seen.add(choice)
        return self


@dataclass(frozen=True)
class Knob:
    """One key and the values that it may take. Numbers are in rising order."""

    path: KeyPath
    values: Sequence[Any]
    scale: Literal["choices", "linear", "log"] = "choices"

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @cached_property
    def is_numeric(self) -> bool:
        return all(isinstance(value, int | float) for value in self.values)

    @cached_property
    def numbers(self) -> Floats:
        """The values, or their positions if they are not all numbers."""
        return np.array(self.values if self.is_numeric else range(len(self.values)), dtype=np.float64)

    @cached_property
    def positions(self) -> Floats:
        """Where each value lies between 0 and 1, on the domain's own scale."""
        spread = np.log(self.numbers) if self.scale == "log" else np.arange(len(self.values), dtype=np.float64)
        return np.asarray((spread - spread[0]) / (spread[-1] - spread[0] or 1.0))

    def draw(self, rng: np.random.Generator, count: int) -> Ints:
        if self.scale == "log":
            return nearest_index(self.positions, rng.random(count))
        return rng.integers(len(self.values), size=count)


def combinations(knobs: Sequence[Knob]) -> list[dict[KeyPath, Any]]:
    paths = [knob.path for knob in knobs]
    return [dict(zip(paths, row, strict=True)) for row in itertools.product(*(knob.values for knob in knobs))]


def nearest_index(rising: NDArray[Any], wanted: Any) -> Ints:
    return np.asarray(np.searchsorted((rising[1:] + rising[:-1]) / 2, wanted), dtype=np.int64)
