"""The most-popular model: a click rate for each item, or for each item and segment of users."""

from frontlist.models.popular.model import Popular

__all__ = ["Popular"]
