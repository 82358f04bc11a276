"""Items related to the one being viewed (Agarwal and Chen 2016, section 10.4)."""
