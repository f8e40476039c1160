"""`hostless bench suite`: every benchmark that this machine can run, into one folder."""
