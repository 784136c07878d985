"""Runs campaigns of simulated deployments."""

__version__ = "0.1.0"
