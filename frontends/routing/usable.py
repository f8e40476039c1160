"""The engines that a request may go to, by role."""

from collections.abc import Sequence

import numpy as np

from .nodes import Nodes


class Usable:
    """They seldom differ from one request to the next, so the router keeps the last."""

    def __init__(self, engines: Sequence[int], nodes: Nodes) -> None:
        self._engines, self._roles = list(engines), nodes.prefills.tobytes()
        indexes = np.array(engines, np.intp)
        self.flags = np.zeros(len(nodes), bool)
        self.flags[indexes] = True
        only_prefills = nodes.prefills[indexes]
        self.prefillers, self.answerers = indexes[only_prefills], indexes[~only_prefills]

    def is_still(self, engines: Sequence[int], nodes: Nodes) -> bool:
        return self._engines == list(engines) and self._roles == nodes.prefills.tobytes()
