"""How KV blocks are named."""
