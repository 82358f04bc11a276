"""What compiled code shares: the decorator, vector registers and small array tools."""
