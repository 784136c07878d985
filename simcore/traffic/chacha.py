"""Uniform numbers from the ChaCha12 stream, seeded as Rust's `StdRng::seed_from_u64` is.

AISimulate's Poisson arrivals follow this stream, so with it a seed gives the same arrivals in both simulators.
"""

import numpy as np
from numpy.typing import NDArray

Words = NDArray[np.uint32]

_CONSTANTS = np.frombuffer(b"expand 32-byte k", "<u4")
_DRAWS_PER_BLOCK = 8
_BLOCKS_AT_ONCE = 4096  # few enough to stay in the processor's cache
_TURNS = [np.roll(np.arange(4), -shift) for shift in range(4)]


def uniforms(seed: int, count: int) -> NDArray[np.float64]:
    """The first `count` draws from [0, 1)."""
    key, blocks = _key(seed), count // _DRAWS_PER_BLOCK + 1
    words = [_blocks(key, first, min(first + _BLOCKS_AT_ONCE, blocks)) for first in range(0, blocks, _BLOCKS_AT_ONCE)]
    draws = np.concatenate(words).astype("<u4", copy=False).view("<u8")[:count]
    return np.asarray((draws >> np.uint64(11)).astype(np.int64) * 2.0**-53)


def _key(seed: int) -> list[int]:
    """Eight outputs of PCG32."""
    key = []
    for _ in range(8):
        seed = (seed * 6364136223846793005 + 11634580027462260723) % 2**64
        word, turn = ((seed >> 18 ^ seed) >> 27) % 2**32, seed >> 59
        key.append((word >> turn | word << 32 - turn) % 2**32)
    return key


def _blocks(key: list[int], first: int, end: int) -> Words:
    start = np.zeros((16, end - first), np.uint32)
    start[:12] = np.array([*_CONSTANTS, *key], np.uint32)[:, None]
    start[12] = np.arange(first, end)
    a, b, c, d = start.reshape(4, 4, -1).copy()
    spare = np.empty_like(a)
    # Turning the rows brings the state's diagonals into columns, and the next turn brings them back.
    for turn in (1, 3) * 6:
        for total, term, mixed, bits in ((a, b, d, 16), (c, d, b, 12), (a, b, d, 8), (c, d, b, 7)):
            total += term
            mixed ^= total
            np.left_shift(mixed, bits, out=spare)
            mixed >>= 32 - bits
            mixed |= spare
        b, c, d = b[_TURNS[turn]], c[_TURNS[2]], d[_TURNS[4 - turn]]
    return (np.concatenate((a, b, c, d)) + start).T.ravel()
