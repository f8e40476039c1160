"""Starts a cluster from its file, finds it again, and takes it down."""
