"""Items related to the one being viewed (Agarwal and Chen 2016, section 10.4)."""

from frontlist.recommender.related.combining import RelatedItems
from frontlist.recommender.related.settings import Related

__all__ = ["Related", "RelatedItems"]
