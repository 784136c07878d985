"""Runs campaigns of simulated deployments."""
