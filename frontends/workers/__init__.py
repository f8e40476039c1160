"""Several frontend processes on one port."""
