"""The processes that copy. All but `mover` run in the peers' Python, which has no Hostless."""
