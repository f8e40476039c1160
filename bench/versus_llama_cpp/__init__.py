"""Hostless and llama.cpp, measured over HTTP in one run."""
