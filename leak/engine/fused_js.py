"""The all-pairs sums of JS in one fused loop for the CPU, where torch's three passes and its log are the bottleneck."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from numba import njit
from numpy.typing import NDArray
from torch import Tensor

BLOCK = 1024  # of the vocabulary: every context's block stays in the processor's cache
SQRT_HALF_BITS = 0x3F3504F3
MANTISSA_BITS = 23


def fused_pair_sums(p: Tensor, sources: int) -> Tensor:
    """The same as `divergence.pair_sums`. Each position is one thread's, so the result is the same for any number."""
    sums = np.zeros((len(p), p.shape[1], p.shape[1]))
    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        list(threads.map(_add_pair_sums, p.numpy(), sums, [sources] * len(p)))
    return torch.from_numpy(sums)


def _log(x: np.float32) -> np.float32:
    """For normal positive numbers, to float32's precision, in operations that the compiler can vectorise.

    x is 2^e m with m in [√½, √2), and log m is 2 atanh z with z = (m - 1) / (m + 1), whose series past z^7 is under
    3e-8.
    """
    shifted = np.int32(np.float32(x).view(np.int32) - SQRT_HALF_BITS)
    exponent = np.int32(shifted >> MANTISSA_BITS)
    m = np.int32((shifted & (2**MANTISSA_BITS - 1)) + SQRT_HALF_BITS).view(np.float32)
    z = (m - np.float32(1)) / (m + np.float32(1))
    y = z * z
    series = np.float32(2) + y * (np.float32(2 / 3) + y * (np.float32(2 / 5) + y * np.float32(2 / 7)))
    return np.float32(exponent) * np.float32(np.log(2)) + z * series


def _add(p: NDArray[np.float32], sums: NDArray[np.float64], sources: int) -> None:
    contexts, vocabulary = p.shape
    for start in range(0, vocabulary, BLOCK):
        for row in range(contexts):
            one = p[row, start : start + BLOCK]
            for column in range(row, contexts if row < sources else row + 1):
                other, total = p[column, start : start + BLOCK], np.float32(0)
                for word in range(len(one)):
                    s = one[word] + other[word]
                    total += s * _compiled_log(s)
                sums[row, column] += total


_compile = njit(nogil=True, fastmath={"reassoc", "contract", "nsz"}, error_model="numpy")
_compiled_log = _compile(_log)
_add_pair_sums = _compile(_add)
