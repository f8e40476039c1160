"""`hostless simulate`: the real scheduler and router under a virtual clock."""
