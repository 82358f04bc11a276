"""Models that are a fixed score, served with a learned item bias on top."""
