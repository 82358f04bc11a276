"""Kernels that learn from page views. `docs/methods/page-views.md` gives the model."""
