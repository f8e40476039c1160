"""What a stream keeps of its speed when the host process gets little CPU, or none."""
