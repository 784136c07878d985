"""How many tokens a decode step yields."""

from random import Random
from typing import final

from simcore.replay.spec import ClusterSpec


@final
class Acceptance:
    """One outcome serves a whole batch, which keeps a step O(1) and leaves each request's own odds as they are."""

    def __init__(self, spec: ClusterSpec) -> None:
        self.mean = spec.mean_accepted
        self.rates = spec.acceptance_rates
        self.random = Random(spec.acceptance_seed)

    def tokens(self, step: int) -> int:
        if len(self.rates) == 0:
            return 1 + int((step + 1) * self.mean + 0.5) - int(step * self.mean + 0.5)
        tokens = 1
        for rate in self.rates:
            if self.random.random() >= rate:
                break
            tokens += 1
        return tokens
