"""What `hostless top` and `hostless chat` do in a terminal."""
