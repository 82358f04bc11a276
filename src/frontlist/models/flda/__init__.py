"""fLDA, and the same model with topics that never see a response."""

from frontlist.models.flda.model import FLDA, UnsupervisedLDA

__all__ = ["FLDA", "UnsupervisedLDA"]
