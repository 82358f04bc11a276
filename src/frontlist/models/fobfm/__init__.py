"""The fast online bilinear factor model."""

from frontlist.models.fobfm.model import FOBFM

__all__ = ["FOBFM"]
