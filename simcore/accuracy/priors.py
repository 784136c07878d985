"""How far the fit lets each term stray."""

import numpy as np

from simcore.accuracy.sensitivity import DELAY, PER_STEP, PROMPT, SERVICE, WAIT
from simcore.accuracy.terms import FACTORS, TERMS
from simcore.timing.roofline import Array

NOISE = np.array([0.04, 0.15])
_HOST = (
    "host_step",
    "host_request",
    "host_prefill",
    "eager_launch",
    *SERVICE,
    *DELAY,
    *WAIT,
    "polling",
    "intake",
    "host_sync",
    "host_prompt",
)
_TOGETHER = (PER_STEP + PROMPT, PER_STEP, PROMPT, SERVICE + DELAY + WAIT)
BUNDLES = np.vstack([np.eye(len(TERMS)), [[term in bundle for term in TERMS] for bundle in _TOGETHER]])
OWN = np.array([2.5 if term in _HOST else 1.0 for term in TERMS] + [0.25, 0.25, 0.25, 1.0])
OFFSETS = np.array([0.03, 0.1])
FAMILY_TAILS = 4.0


def spreads() -> Array:
    return np.array([OWN * (0.08 if factor else 0.4) for factor in FACTORS] + [OWN * 0.12])
