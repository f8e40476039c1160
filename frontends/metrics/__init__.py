"""What a server counts, over all its workers, and GET /metrics."""
