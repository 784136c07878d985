"""Closes the gap between kernel sums and real servers, and says how wide it still is."""
