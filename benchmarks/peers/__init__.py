"""The benchmarks' computations in other libraries, each optimised for that library.

A builder takes a benchmark's inputs and returns the workload to time, as those in `workloads.py` do.
"""

import numpy as np


def get_array_backend(gpu):
    """Select NumPy with SciPy, or CuPy, so that one peer serves both.

    Args:
        gpu: Whether to use CuPy.

    Returns:
        The array module, its `ndimage` module, and a function that waits for the device and returns its argument.
    """
    if not gpu:
        from scipy import ndimage

        return np, ndimage, lambda result: result

    import cupy
    import cupyx.scipy.ndimage

    def wait_for_result(result):
        cupy.cuda.Device().synchronize()
        return result

    return cupy, cupyx.scipy.ndimage, wait_for_result
