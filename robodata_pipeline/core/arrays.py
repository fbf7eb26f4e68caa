"""Names the array types that the whole package uses."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

# Statistics as files hold them: feature, then statistic, then one value per dimension.
StatsTable = dict[str, dict[str, Any]]
