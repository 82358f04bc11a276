"""Reading the results of a bucket test (Agarwal and Chen 2016, 4.2)."""
