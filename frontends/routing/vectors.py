"""The router keeps an array for each field, with an element for each node."""

import numpy as np
from numpy.typing import NDArray

Flags = NDArray[np.bool_]
Integers = NDArray[np.intp]
Reals = NDArray[np.float64]
