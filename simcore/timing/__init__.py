"""Turns a role of a deployment into the step costs and KV capacity that the replay needs."""
