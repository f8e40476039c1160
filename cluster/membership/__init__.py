"""How nodes find each other: they register in etcd, and frontends watch it."""
