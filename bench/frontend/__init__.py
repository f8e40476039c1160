"""The frontend's speed and endurance, as a real process with a nearly weightless model."""
