"""From a folder or a Hub id to a step program, its weights and its tokenizer."""
