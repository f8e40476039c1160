"""The rate at which KV blocks are copied between two processes, against NIXL and Mooncake."""
