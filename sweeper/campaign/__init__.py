"""Runs a search or a single prediction, and writes its output folder."""
