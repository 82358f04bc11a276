"""The error and the warning that callers are expected to handle."""


class InputError(ValueError):
    """A table, setting or request that cannot be used. The message names the cause."""


class ConvergenceWarning(UserWarning):
    """The sampler was still moving when it stopped."""
