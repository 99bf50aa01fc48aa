"""Spectra with selection from methods that share nothing with the solver."""

import numpy as np
from scipy import integrate, special, stats


def equilibrium_by_quadrature(n, gamma, h, sampling=None):
    """Wright's (1938) density of allele frequencies at theta = 1, integrated against the sampling."""
    logit = np.linspace(-36, 36, 24_001)
    x, y = special.expit(logit), special.expit(-logit)
    potential = -4 * gamma * h * x - 2 * gamma * (1 - 2 * h) * x**2
    # The integral of exp(potential) from x to 1, in logs: three Gauss points to an interval.
    nodes, weights = special.roots_legendre(3)
    inner = (logit[1:] + logit[:-1]) / 2 + np.outer(nodes, np.diff(logit)) / 2
    p, q = special.expit(inner), special.expit(-inner)
    pieces = special.logsumexp(
        -4 * gamma * h * p - 2 * gamma * (1 - 2 * h) * p**2, 0, weights[:, None] * p * q
    )
    tail = np.append(np.logaddexp.accumulate(pieces[::-1])[::-1], -np.inf)
    chances = sampling(x, y) if sampling else stats.binom.pmf(np.arange(n + 1)[:, None], n, x)
    return integrate.trapezoid(chances * np.exp(tail - tail[0] - potential), logit)


def forward_spectrum(rng, *, sizes, migration, s, h, selfing, samples, split, influx, generations=3000):
    """Return the expected sites per unit of uL in a Wright-Fisher simulation of unlinked diploid loci.

    Two demes split from the first, ``split`` generations ago. Each generation, ``influx`` mutations arise
    for each individual. ``migration[a]`` is the share of gametes that deme a takes from the other.
    """
    genotypes = np.zeros((1, 0, 3), int)  # deme, locus, copies
    for age in range(generations, 0, -1):
        if age == split:
            genotypes = np.repeat(genotypes, 2, axis=0)
        demes = range(len(genotypes))
        parents = genotypes * np.array([[[1, 1 + 2 * h[a] * s[a], 1 + 2 * s[a]]] for a in demes])
        parents /= parents.sum(axis=2, keepdims=True)
        if len(demes) == 2:
            parents += np.reshape(migration, (2, 1, 1)) * (parents[::-1] - parents)
        x = (parents @ [0, 0.5, 1]).clip(0, 1)
        outcrossed = np.stack([(1 - x) ** 2, 2 * x * (1 - x), x**2], axis=2)
        selfed = parents @ [[1, 0, 0], [0.25, 0.5, 0.25], [0, 0, 1]]
        chances = ((1 - selfing) * outcrossed + selfing * selfed).clip(0, 1)
        living = np.array(sizes[: len(demes)])
        genotypes = rng.multinomial(living[:, None], chances)
        lost, fixed = ((genotypes[:, :, copies] == living[:, None]).all(axis=0) for copies in (0, 2))
        new = np.repeat(np.eye(len(demes), dtype=int), np.rint(influx * living).astype(int), axis=1)
        born = np.stack([living[:, None] - new, new, 0 * new], axis=2)
        genotypes = np.concatenate([genotypes[:, ~(lost | fixed)], born], axis=1)
    chances = []
    for counts, n in zip(genotypes, samples, strict=True):
        roots = np.exp(-2j * np.pi * np.outer(np.arange(3), np.arange(n + 1)) / (n + 1))
        chances.append(np.fft.ifft((counts / counts.sum(axis=1, keepdims=True) @ roots) ** (n // 2)).real)
    return 2 * chances[0].T @ chances[1] / influx
