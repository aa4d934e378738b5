"""Confidence intervals."""

import math

import numpy as np
from numpy.typing import ArrayLike

from envs_api.steps import Array

_STUDENT = (12.706, 4.303, 3.182, 2.776)  # the 97.5th percentile, for 1 to 4 degrees of freedom


def student_t(dof: int) -> float:
    """Beyond the table, Fisher's expansion is right to three digits."""
    if dof <= len(_STUDENT):
        return _STUDENT[dof - 1]
    return 1.95996 + 2.3723 / dof + 2.8225 / dof**2 + 2.5558 / dof**3


def half_width(samples: ArrayLike) -> Array:
    """Half the 95% confidence interval of the mean along axis 0. Needs two samples or more."""
    count = len(values := np.asarray(samples, np.float64))
    return np.asarray(student_t(count - 1) * values.std(axis=0, ddof=1) / math.sqrt(count))


def with_interval(samples: ArrayLike) -> str:
    values = np.asarray(samples, np.float64)
    return f"{values.mean():.4g}" + (f" ± {half_width(values):.2g}" if len(values) > 1 else "")


def differ_significantly(first: Array, second: Array) -> bool:
    """Welch's t-test, at the 5% level."""
    if min(len(first), len(second)) < 2:
        return False
    sizes = np.array([len(first), len(second)])
    variances = np.array([first.var(ddof=1), second.var(ddof=1)]) / sizes + 1e-30
    dof = variances.sum() ** 2 / (variances**2 / (sizes - 1)).sum()
    margin = student_t(max(int(dof + 1e-6), 1)) * math.sqrt(variances.sum())
    return bool(abs(first.mean() - second.mean()) > margin)
