"""Freeing a chain from a poor mode.

When contexts weigh a factor with opposite signs and there is little noise, the chain can lock half
the users to the wrong sign. Tempering the likelihood melts such a mode and spares a better one.
"""

from frontlist.sampler.chain import Chain

LOW_NOISE = 0.25  # as a share of the response's variance; with more, poor modes melt unaided
HEAT, HOT_SWEEPS, COOL_SWEEPS = 4.0, 25, 10
PATIENCE, CLEAR_GAIN = 5, 0.85


def reheat(chain: Chain) -> None:
    """Heat and cool a Gaussian chain, until several rounds in a row leave the noise no lower."""
    lowest, idle = chain.family.noise_variance, 0
    while 0 < lowest < LOW_NOISE and idle < PATIENCE:
        hot = 1 / (HEAT * chain.family.noise_variance)
        for sweep in range(HOT_SWEEPS + COOL_SWEEPS):
            if sweep < HOT_SWEEPS:
                chain.working.precision = hot
            chain.sweep()
        idle += 1
        if chain.family.noise_variance < CLEAR_GAIN * lowest:
            lowest, idle = chain.family.noise_variance, 0
