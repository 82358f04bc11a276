"""Two classical online methods, to compare the factor models with. Neither uses features."""

from frontlist.models.online_baselines.plsi import OnlinePLSI
from frontlist.models.online_baselines.user_user import OnlineUserUser

__all__ = ["OnlinePLSI", "OnlineUserUser"]
