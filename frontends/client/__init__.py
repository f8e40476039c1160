"""`LLM`: a model in a Python program, with no HTTP. docs/python.md lists what is public."""
