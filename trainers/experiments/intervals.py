"""Confidence intervals."""

import math

import numpy as np
from numpy.typing import ArrayLike

from envs_api.steps import Array

_STUDENT = (12.706, 4.303, 3.182, 2.776)  # the 97.5th percentile, for 1 to 4 degrees of freedom


def student_t(freedom: int) -> float:
    """Beyond the table, Fisher's expansion is right to three digits."""
    if freedom <= len(_STUDENT):
        return _STUDENT[freedom - 1]
    return 1.95996 + 2.3723 / freedom + 2.8225 / freedom**2 + 2.5558 / freedom**3


def half_width(samples: ArrayLike) -> Array:
    """Of the 95% interval for the mean along axis 0. It takes two samples or more."""
    count = len(values := np.asarray(samples, np.float64))
    return np.asarray(student_t(count - 1) * values.std(axis=0, ddof=1) / math.sqrt(count))
