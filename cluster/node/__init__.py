"""The keeper, which starts and watches the roles of one machine, and how to talk to it."""
