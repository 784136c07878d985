"""Predicts how one deployment serves one workload."""

from simcore.config import Deployment
from simcore.errors import ConfigError, PerfDataNotAvailableError, SweeperError
from simcore.metrics.prediction import Prediction
from simcore.predict import predict

__all__ = ["ConfigError", "Deployment", "PerfDataNotAvailableError", "Prediction", "SweeperError", "predict"]
