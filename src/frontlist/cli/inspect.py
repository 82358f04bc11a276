"""`frontlist inspect`."""

from frontlist.cli import options
from frontlist.cli.output import show


def inspect(
    model: options.ModelFile, seed: options.Seed = 0, as_json: options.Json = False
) -> None:
    """Show what a model was fitted on, what it found, and which feature columns matter."""
    from frontlist.models.registry import load

    show(load(model).summary(), as_json)
