"""Measures of accuracy. Arrays only."""

from frontlist.metrics.accuracy import auc, log_loss, rmse

__all__ = ["auc", "log_loss", "rmse"]
