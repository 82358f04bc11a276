"""What `ForkedServer` loads once, so that a restart is quick."""

import numpy as np

import frontlist.cli
import frontlist.service.server
import frontlist.store.redis  # noqa: F401
from frontlist.numerics.arrays import group_by

group_by(np.zeros(1, np.int32), 1)  # The first kernel loads the rest of numba.
