"""Models of context and of time (Agarwal and Chen 2016, chapter 10). Each is a list of terms."""

from frontlist.models.context.models import BST, CMF, LAT, SMF, Tensor, TimeModel

__all__ = ["BST", "CMF", "LAT", "SMF", "Tensor", "TimeModel"]
