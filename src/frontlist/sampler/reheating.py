"""Freeing a chain from a poor mode.

When contexts weigh a factor with opposite signs and there is little noise, the chain can lock half
the users to the wrong sign. Tempering the likelihood melts such a mode and spares a better one.
"""

from itertools import cycle, islice

from frontlist.sampler.chain import Chain

LOW_NOISE = 0.25  # as a share of the response's variance; with more, poor modes melt unaided
HEATS, HOT_SWEEPS, COOL_SWEEPS = (4, 8, 16), 20, 12
PATIENCE, MOST_ROUNDS, CLEAR_GAIN = 6, 30, 0.8


def reheat(chain: Chain) -> None:
    """Heat and cool a Gaussian chain, until it is at a low of noise that has stood for a while."""
    family = chain.family
    lowest, idle = family.noise_variance, 0
    for heat in islice(cycle(HEATS), MOST_ROUNDS if 0 < lowest < LOW_NOISE else 0):
        for sweep in range(HOT_SWEEPS + COOL_SWEEPS):
            if sweep < HOT_SWEEPS:
                chain.working.precision = 1 / min(heat * lowest, 1)
            chain.sweep()
        idle += 1
        if family.noise_variance < CLEAR_GAIN * lowest:
            lowest, idle = family.noise_variance, 0
        if idle >= PATIENCE and CLEAR_GAIN * family.noise_variance < lowest:
            break
