"""What the KV fabric gains: a peer's prefix, disaggregation, and the cost of routing."""
