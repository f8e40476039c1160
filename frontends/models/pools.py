"""Shares pools out among models. A pool holds one model's blocks: the first that it is shown."""

from collections import Counter
from collections.abc import Iterable, Sequence

from .model import Model
from .scouts import PoolScout


def share_pools(pools: Iterable[PoolScout], models: Sequence[Model]) -> None:
    """A pool goes to the model that it has, or else stays, or else goes to the one with fewest.

    Frontends that see the same nodes choose alike. Where they do not, the pool's word settles it.
    """
    if not models:
        return
    by_identity = {model.identity: model for model in models}
    homes: dict[PoolScout, Model | None] = {}
    for pool in sorted(pools, key=lambda pool: pool.address):
        if len(models) > 1 and not pool.contested:
            pool.ask_again()
        pool.contested = len(models) > 1
        own = by_identity.get(pool.identity) if pool.identity else None
        homes[pool] = own or (pool.home if pool.home in models else None)
    counts = Counter(homes.values())
    for pool, home in homes.items():
        if home is None and (pool.asked or not pool.contested):
            home = min(models, key=counts.__getitem__)
            counts[home] += 1
        pool.move_to(home)
