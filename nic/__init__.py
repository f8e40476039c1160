"""Fabrics, the handshake, and the link from a frontend to one engine."""
