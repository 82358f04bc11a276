"""Models, what they share, and their file format."""
