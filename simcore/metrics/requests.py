"""What happened to each request, as columns."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from librt.vecs import vec
from numpy.typing import NDArray

from simcore.config.evaluation import Sla
from simcore.metrics.series import Floats, Integers, floats, integers
from simcore.replay import records as status
from simcore.replay.records import Records
from simcore.replay.workload import Workload

REJECTIONS = {
    status.TOO_LONG_FOR_CONTEXT: "the prompt is too long for `context_length`",
    status.TOO_LONG_FOR_KV: "the prompt is too long for the KV cache",
    status.TOO_LONG_FOR_STEP: "the prompt exceeds `max_batched_tokens`, and `enable_chunked_prefill` is off",
}


@dataclass(frozen=True)
class Requests:
    """One row for each request of the workload. A time that does not apply is NaN."""

    status: NDArray[np.uint8]
    completed: NDArray[np.bool_]
    input_tokens: Integers
    requested_output_tokens: Integers
    output_tokens: Integers
    arrival_ms: Floats
    end_ms: Floats  # of a completed or rejected request
    ttft_ms: Floats
    ttst_ms: Floats
    tpot_ms: Floats
    e2e_ms: Floats

    @classmethod
    def of(cls, workload: Workload, records: Records) -> Self:
        states = np.frombuffer(records.status, np.uint8)
        completed = states == status.COMPLETED
        output = integers(records.output_tokens)
        arrival, end = _times(records.arrival_ms), _times(records.end_ms)
        first = _times(records.first_token_ms)
        return cls(
            status=states,
            completed=completed,
            input_tokens=_lengths(workload.input_tokens),
            requested_output_tokens=_lengths(workload.output_tokens),
            output_tokens=output,
            arrival_ms=arrival,
            end_ms=end,
            ttft_ms=first - arrival,
            ttst_ms=_times(records.second_token_ms) - first,
            tpot_ms=(end - first) / np.where(output > 1, output - 1, np.nan),
            e2e_ms=np.where(output > 0, end - arrival, np.nan),
        )

    def good(self, sla: Sla) -> NDArray[np.bool_]:
        """Which requests completed within every bound. A bound on a time that does not apply is met."""
        good = self.completed.copy()
        for times, bound in ((self.ttft_ms, sla.ttft_ms), (self.tpot_ms, sla.itl_ms), (self.e2e_ms, sla.e2e_ms)):
            if bound is not None:
                good &= ~(times > bound)
        return good


def _lengths(values: list[int]) -> Integers:
    return np.fromiter(values, np.int64, len(values))


def _times(column: "vec[float]") -> Floats:
    times = floats(column)
    return np.where(times < 0, np.nan, times)
