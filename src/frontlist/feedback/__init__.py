"""What readers did with their lists, and which of it counts as training data."""
