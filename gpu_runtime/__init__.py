"""Model loading, the memory plan, the devices and the host process."""
