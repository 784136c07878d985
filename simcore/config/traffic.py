"""The `traffic` section: which requests arrive, and when."""

from typing import Annotated, Literal

from pydantic import Field

from simcore.config.base import Count, Positive, Searchable, Section


class Source(Section):
    type: Literal["synthetic"]
    input_tokens: Count = 1024
    output_tokens: Count = 128


class Load(Section):
    type: Literal["concurrency", "poisson", "constant_rate"] = "concurrency"
    concurrency: Annotated[Count | None, Searchable()] = None
    requests_per_second: Annotated[Positive | None, Searchable()] = None
    seed: Annotated[int, Field(ge=0)] | None = None


class Stop(Section):
    requests: Count | None = None
    requests_per_load_unit: Positive | None = None


class Traffic(Section):
    source: Source
    load: Load
    stop: Stop = Field(default_factory=Stop)


def default_traffic() -> Traffic:
    return Traffic(source=Source(type="synthetic"), load=Load(concurrency=10), stop=Stop(requests=100))
