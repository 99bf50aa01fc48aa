"""Samples of inbred diploids, from the spectrum of as many genomes drawn independently.

Genotypes have frequencies (1 - x)^2 + F x (1 - x), 2 (1 - F) x (1 - x) and x^2 + F x (1 - x), as in Blischak
et al. (2020), doi:10.1093/molbev/msaa042. That is the same as pairing the genomes at random, and then making
each heterozygote either homozygote with chance F / 2: a Markov matrix along one axis of the spectrum.
"""

import functools

import numpy as np

from tsneural.errors import InputError

MAX_INBRED_SAMPLE_SIZE = 2_000


@functools.lru_cache(maxsize=8)
def _heterozygotes(n: int) -> np.ndarray:
    """The chance of each number of heterozygotes (columns), given the count of derived alleles (rows)."""
    log_factorial = np.append(0, np.log(np.arange(1, n + 1)).cumsum())
    count, mixed = np.ogrid[: n + 1, : n // 2 + 1]
    possible = (mixed <= np.minimum(count, n - count)) & ((count - mixed) % 2 == 0)
    homozygotes = log_factorial[(count - mixed) // 2] + log_factorial[(n - count - mixed) // 2]
    ways = log_factorial[n // 2] - log_factorial[mixed] - homozygotes + mixed * np.log(2)
    return np.exp(
        np.where(possible, ways + log_factorial[count] + log_factorial[n - count], -np.inf) - log_factorial[n]
    )


def _transitions(n: int, f: float) -> np.ndarray:
    """The matrix from the count among independent genomes (rows) to the inbred one, and its derivative."""
    step = (
        np.cos(2 * np.pi * np.fft.rfftfreq(n + 1)) - 1
    )  # a heterozygote's characteristic function is 1 + F step
    mixed = np.arange(n // 2 + 1)[:, None]
    spectra = [(1 + f * step) ** mixed, mixed * step * (1 + f * step) ** np.maximum(mixed - 1, 0)]
    shifts = _heterozygotes(n) @ np.fft.irfft(spectra, n + 1)
    before, after = np.ogrid[: n + 1, : n + 1]
    matrices = shifts[:, before, after - before]
    matrices[:, [0, n], 1:n] = 0  # the corners hold anything, so even rounding must not leak from them
    return matrices


def inbred(spectra: np.ndarray, axis: int, f: np.ndarray) -> np.ndarray:
    """Return spectra with inbreeding along an axis. Row 0 of both arrays holds values, the rest tangents."""
    n = spectra.shape[axis + 1] - 1
    if n % 2 or n > MAX_INBRED_SAMPLE_SIZE:
        raise InputError(
            f"a sample from an inbred or selfing deme is of whole diploids, so it needs an even number of "
            f"genomes up to {MAX_INBRED_SAMPLE_SIZE:,}, not {n:,}; if you drew one genome from each "
            "individual, set that deme's inbreeding to 0"
        )
    matrix, derivative = _transitions(n, f[0])
    spectra = np.moveaxis(spectra, axis + 1, -1)
    result = spectra @ matrix
    result[1:] += np.multiply.outer(f[1:], spectra[0] @ derivative)
    return np.moveaxis(result, -1, axis + 1)
