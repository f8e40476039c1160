"""One kind of a connection's credits, handed out so that no flood takes the last of them."""

# A tenant may hold this many times what it leaves free: at one priority and those better, and in
# all. Alone, that is 80% and 94%. The rest lets another tenant's request, or a more urgent one,
# reach the device, which alone decides who is served.
AT_ONE_PRIORITY = 4
IN_ALL = 16


class Credit:
    def __init__(self, total: int) -> None:
        self.total = self.free = total
        self._held: dict[str, dict[int, int]] = {}  # by account, and then by priority

    def held_by(self, account: str) -> int:
        return sum(self._held[account].values()) if account in self._held else 0

    def within_share(self, account: str, priority: int, amount: int) -> bool:
        """A first request always is, though it may have to wait until enough is `free`."""
        held = self._held.get(account)
        if not held:
            return True
        left = self.free - amount
        peers = sum(count for theirs, count in held.items() if theirs <= priority)
        if peers and peers + amount > AT_ONE_PRIORITY * left:
            return False
        return sum(held.values()) + amount <= IN_ALL * left

    def take(self, account: str, priority: int, amount: int) -> None:
        self.free -= amount
        held = self._held.setdefault(account, {})
        if count := held.pop(priority, 0) + amount:
            held[priority] = count
        elif not held:
            del self._held[account]

    def give_back(self, account: str, priority: int, amount: int) -> None:
        self.take(account, priority, -amount)
