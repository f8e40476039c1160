"""A small task for lm-evaluation-harness, and a check of what it measures."""
