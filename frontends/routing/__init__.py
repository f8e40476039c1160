"""Picks the engine for each request, and the node from which it pulls its prefix."""
