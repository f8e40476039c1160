"""`hostless pool`: a node with no model that keeps KV blocks in memory and on disk."""
