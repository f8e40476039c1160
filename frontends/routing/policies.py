"""The values of `--routing`, the default first. The command line reads them, so it is light."""

POLICIES = ("cache-aware", "round-robin", "least-loaded")
