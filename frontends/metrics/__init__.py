"""What a server counts, over all its workers, and GET /metrics."""

from .route import Metrics

__all__ = ["Metrics"]
