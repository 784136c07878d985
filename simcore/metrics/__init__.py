"""Turns a replay's records into a Prediction."""
