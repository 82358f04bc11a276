"""What a fitted context model says of itself."""

from typing import Any

from frontlist.models.context.parameters import FittedContext
from frontlist.models.context.situations import JOIN
from frontlist.sampler.formula import Formula


def describe(fitted: FittedContext) -> dict[str, Any]:
    situations, scale = fitted.situations, float(fitted.scales[0])
    features, pairs, local = {}, {}, []
    for term in fitted.terms:
        if term.context is not None:
            local.append(fitted.names["context"][term.context].replace(JOIN, ", "))
        for key, held in zip(Formula(term.products).keys, term.blocks, strict=True):
            if held.population is not None:
                features[f"{key[0]}_features"] = held.population.prior.regression.encoder.describe()
            elif held.pairs is not None:
                variance = held.pairs.spreads[-1] * held.pairs.prior_covariance[0]
                found = {"seen": len(held.pairs.codes), "bias_sd": scale * float(variance) ** 0.5}
                pairs[" by ".join(key)] = found
    return {
        "noise_sd": scale * fitted.noise_variance**0.5 or None,
        "facets": situations.facets,
        "context_columns": situations.parts,
        "contexts": {name: len(values) for name, values in fitted.names.items()},
        "local_contexts": local,
        "pairs": pairs,
        "event_features": fitted.offsets.regression.encoder.describe(),
        **features,
    }
