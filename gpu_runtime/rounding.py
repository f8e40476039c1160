"""Sizes in whole units."""


def round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit
