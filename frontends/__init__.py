"""The OpenAI-compatible server and everything about text."""
