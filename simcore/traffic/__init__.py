"""Synthetic sources and trace readers, reduced to the replay's workload."""

from simcore.traffic.build import build_traffic
from simcore.traffic.built import BuiltTraffic
from simcore.traffic.formats import read_trace

__all__ = ["BuiltTraffic", "build_traffic", "read_trace"]
