"""Stand-ins for hardware and models, for tests."""
