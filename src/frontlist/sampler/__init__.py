"""A block Gibbs sampler for sums of terms. It sees arrays only.

A *family* turns responses into a Gaussian working response. A *term* is one part of the score.
A *block* holds a latent vector for each entity, under a *prior* that regresses it on features.
"""
