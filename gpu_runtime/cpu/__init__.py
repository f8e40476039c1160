"""The host side of the CPU device: its memory plan, its weights and its process."""
