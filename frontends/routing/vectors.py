"""The router keeps an array for each field, with an element for each node.

A decision's time is mostly numpy's cost for each call, which doubles when types are mixed. So
counts are `Reals` too, and `Integers` are indexes.
"""

import numpy as np
from numpy.typing import NDArray

Flags = NDArray[np.bool_]
Integers = NDArray[np.intp]
Reals = NDArray[np.float64]
