"""Estimating what a policy would have earned, from a log of another policy's choices."""
