"""Synthetic sources and trace readers, reduced to the replay's workload."""

from simcore.traffic.build import build_traffic
from simcore.traffic.built import BuiltTraffic

__all__ = ["BuiltTraffic", "build_traffic"]
