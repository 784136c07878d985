"""The `evaluation` section: what counts as good service."""

from typing import Self

from pydantic import Field, model_validator

from simcore.config.base import Positive, Section


class Sla(Section):
    ttft_ms: Positive | None = None
    """A good request's longest time to first token."""
    itl_ms: Positive | None = None
    """A good request's longest mean time per output token."""
    e2e_ms: Positive | None = None
    """A good request's longest latency. It excludes the other two bounds."""

    @property
    def has_bounds(self) -> bool:
        return any((self.ttft_ms, self.itl_ms, self.e2e_ms))

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.e2e_ms and (self.ttft_ms or self.itl_ms):
            raise ValueError("`e2e_ms` excludes `ttft_ms` and `itl_ms`; keep one kind of bound")
        return self


class Evaluation(Section):
    sla: Sla = Field(default_factory=Sla)
