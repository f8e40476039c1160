"""Tool calls and reasoning: how they reach a prompt, and how they are read out of a reply."""
