"""The models that one frontend serves, as its engines come and go."""
