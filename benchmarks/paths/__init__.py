"""Time and peak memory of each feature, through each interface."""
