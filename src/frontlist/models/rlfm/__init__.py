"""The regression-based latent factor model."""

from frontlist.models.rlfm.model import RLFM

__all__ = ["RLFM"]
