"""Predicts how one deployment serves one workload."""
