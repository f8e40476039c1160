"""A frontend's engines behind one object, `fleet.Fleet`, which knows nothing of HTTP."""
