"""Plans for several objectives, and what their floors cost (Agarwal and Chen 2016, chapter 11)."""
