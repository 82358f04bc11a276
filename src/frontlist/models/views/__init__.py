"""Ranking by page views, which any model can be served with."""
