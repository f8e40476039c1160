"""Wire records and ring ends."""
