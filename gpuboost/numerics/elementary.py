"""exp and log from basic arithmetic alone, so that they give the same bits on every machine.

They saturate where the true value leaves the normal doubles. Arguments have at least one axis.
Twin: kernels/elementary.cuh.
"""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]

# ln 2 in two parts; the first has so few bits that its product with an exponent is exact.
LN2_HIGH = 0.6931471803691238
LN2_LOW = 1.9082149292705877e-10
LOG2_E = 1.4426950408889634
ROUNDER = 6755399441055744.0  # 1.5 * 2^52: adding it rounds to a whole number
SMALLEST_NORMAL = 2.2250738585072014e-308
SMALLEST_NORMAL_FLOAT = 1.1754943508222875e-38
SQRT_HALF_BITS = 0x3FE6A09E667F3BCD


def portable_exp(x: Floats) -> Floats:
    rest: Floats = np.maximum(x, -708.0)
    np.minimum(rest, 709.0, out=rest)
    rounded = rest * LOG2_E
    rounded += ROUNDER
    exponent = rounded - ROUNDER
    even = exponent * LN2_HIGH
    rest -= even
    exponent *= LN2_LOW
    rest -= exponent
    # The Pade approximant of order 6 is (even + odd) / (even - odd).
    square = np.multiply(rest, rest, out=exponent)
    odd = np.multiply(square, 42.0, out=even)
    odd += 10080.0
    odd *= square
    odd += 332640.0
    odd *= rest
    even = np.add(square, 840.0, out=rest)
    even *= square
    even += 75600.0
    even *= square
    even += 665280.0
    even -= odd
    result: Floats = np.divide(odd, even, out=odd)
    result *= 2.0
    result += 1.0
    power_bits = rounded.view(np.uint64)
    power_bits += 1023
    power_bits <<= 52
    result *= rounded
    return result


def portable_log(x: Floats) -> Floats:
    mantissa = np.maximum(x, SMALLEST_NORMAL)
    bits = mantissa.view(np.int64)
    whole = bits - SQRT_HALF_BITS
    whole >>= 52
    exponent = whole.astype(np.float64)
    whole <<= 52
    bits -= whole
    # log(mantissa) = 2 atanh(ratio), by its series.
    ratio = np.subtract(mantissa, 1.0, out=whole.view(np.float64))
    mantissa += 1.0
    ratio /= mantissa
    square = np.multiply(ratio, ratio, out=mantissa)
    series: Floats = square * (2.0 / 19.0)
    for power in range(17, 1, -2):
        series += 2.0 / power
        series *= square
    series += 2.0
    series *= ratio
    series += np.multiply(exponent, LN2_LOW, out=square)
    exponent *= LN2_HIGH
    series += exponent
    if x.size and not x.min() >= 0.0:
        series[~(x >= 0.0)] = np.nan
    return series


def log_gamma(x: Floats) -> Floats:
    """Stirling's series at x + 8, divided down to x. Good to 1e-12 from x = 1 on."""
    product = x * (x + 1.0) * (x + 2.0) * (x + 3.0)
    product = product * (x + 4.0) * (x + 5.0) * (x + 6.0) * (x + 7.0)
    raised = x + 8.0
    square = 1.0 / (raised * raised)
    series = (((square / 1188.0 - 1 / 1680) * square + 1 / 1260) * square - 1 / 360) * square
    stirling = (raised - 0.5) * portable_log(raised) - raised + 0.9189385332046728
    return stirling + (series + 1 / 12) / raised - portable_log(product)


def sigmoid(x: Floats) -> Floats:
    result = portable_exp(-x)
    result += 1.0
    return np.divide(1.0, result, out=result)


def softplus(x: Floats) -> Floats:
    return np.maximum(x, 0.0) + portable_log(portable_exp(-np.abs(x)) + 1.0)


def inverse_softplus(x: Floats) -> Floats:
    return x + portable_log(1.0 - portable_exp(-x))


def flushed(x: Floats) -> Floats:
    """`x` with zero for whatever float32 could hold only as a subnormal."""
    tiny = np.abs(x) < SMALLEST_NORMAL_FLOAT
    return np.where(tiny, 0.0, x) if tiny.any() else x


def narrowed_key(x: Floats) -> NDArray[np.uint32]:
    """Unsigned integers that order like the numbers narrowed to float32."""
    with np.errstate(over="ignore"):
        bits = flushed(x).astype(np.float32).view(np.int32)
    flips = bits >> 31
    flips |= -(2**31)
    bits ^= flips
    return bits.view(np.uint32)


def number_of_key(keys: NDArray[np.uint32]) -> Floats:
    bits = np.where(keys >> 31, keys ^ np.uint32(2**31), ~keys)
    return bits.view(np.float32).astype(np.float64)
