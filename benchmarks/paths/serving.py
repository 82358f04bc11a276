"""The loop, objectives and the service."""
