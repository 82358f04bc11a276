"""The loop: filter, score, explore, learn. It does no I/O."""
