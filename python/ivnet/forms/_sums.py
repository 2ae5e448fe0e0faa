"""Decodes numeric fields jointly under a template's sums, by belief propagation (Pearl, 1988).

A sum is evidence and not a law: a combination that violates it keeps a small weight.
"""

from collections.abc import Mapping, Sequence
from decimal import Decimal

import numpy as np

from ivnet._utils.types import Array
from ivnet.forms._template import FormSum
from ivnet.forms._values import get_number

# The odds that a writer's total is off by a given amount, against its being right.
_VIOLATION_ODDS = 0.0005
# Of the probability that a field has none of its hypotheses, the part that any one number gets.
_UNLISTED_SHARE = 0.005
# Distributions of sums are products of spectra, modulo a number that shares no factor with 10.
_MODULUS = 3**7
_MAX_CHAIN_LENGTH = 3
_MAX_DECIMALS = 6


def is_satisfied(form_sum: FormSum, values: Mapping[str, str]) -> bool:
    return get_number(values[form_sum.total]) == sum(get_number(values[n]) for n in form_sum.terms)


def apply_sums(
    sums: Sequence[FormSum], hypotheses: Mapping[str, Mapping[str, float]]
) -> dict[str, dict[str, float]]:
    """Return the posterior probability of each value of each field in `sums`, the best first."""
    names = {name for total, terms in sums for name in (total, *terms)}
    hypotheses = {name: _merge_equal_numbers(hypotheses[name]) for name in names}
    priors = {name: _list_priors(hypotheses[name]) for name in names}
    residues = {
        name: [
            int(get_number(value).scaleb(_MAX_DECIMALS)) % _MODULUS for value in hypotheses[name]
        ]
        for name in names
    }
    messages: list[dict[str, Array]] = [{} for _ in sums]

    def compute_belief(name: str, excluded: object = None) -> Array:
        belief = priors[name].copy()
        for incoming in messages:
            belief *= 1 if incoming is excluded else incoming.get(name, 1)
        return np.asarray(belief / belief.sum())

    # Passes forward and back are exact for a chain of sums. More are needed for a tree or a grid.
    order = [*range(len(sums) - 1), *reversed(range(len(sums)))]
    for index in order * (1 if len(sums) <= _MAX_CHAIN_LENGTH else 2):
        (total, terms), outgoing = sums[index], messages[index]
        signed = [np.negative(residues[total]), *(np.array(residues[n]) for n in terms)]
        beliefs = [compute_belief(name, outgoing) for name in (total, *terms)]
        outgoing.update(zip((total, *terms), _compute_messages(signed, beliefs), strict=True))
    posteriors = {}
    for name in names:
        pairs = zip(hypotheses[name], compute_belief(name)[:-1].tolist(), strict=True)
        posteriors[name] = dict(sorted(pairs, key=lambda pair: -pair[1]))
    return posteriors


def _merge_equal_numbers(hypotheses: Mapping[str, float]) -> dict[str, float]:
    """Give the probability of values such as "" and "0" to the first of them."""
    spellings, totals = dict[Decimal, str](), dict[str, float]()
    for value, probability in hypotheses.items():
        first = spellings.setdefault(get_number(value), value)
        totals[first] = totals.get(first, 0) + probability
    return totals


def _list_priors(hypotheses: Mapping[str, float]) -> Array:
    """Return the probability of each hypothesis, and last that of all other numbers."""
    probabilities = np.array([*hypotheses.values()])
    return np.append(probabilities + 1e-6, max(1 - probabilities.sum(), 1e-6))


def _compute_messages(residues: list[Array], beliefs: list[Array]) -> list[Array]:
    """Return each variable's likelihoods, given that the variables should add up to 0."""
    distributions = np.zeros((len(beliefs), _MODULUS))
    for distribution, indices, belief in zip(distributions, residues, beliefs, strict=True):
        np.add.at(distribution, indices, belief[:-1])
    spectra = np.fft.rfft(distributions)
    # The distribution of all variables but one is the product of those before it and after it.
    products = np.ones((2, *spectra.shape), spectra.dtype)
    for index in range(1, len(spectra)):
        products[0, index] = products[0, index - 1] * spectra[index - 1]
        products[1, -index - 1] = products[1, -index] * spectra[-index]
    messages = []
    for others, indices in zip(
        np.fft.irfft(products[0] * products[1], _MODULUS), residues, strict=True
    ):
        listed, matches = others.sum(), others[-indices].clip(0)
        floor = _VIOLATION_ODDS + _UNLISTED_SHARE * max(1 - listed, 0)
        messages.append(
            floor + np.append(matches, _UNLISTED_SHARE * max(listed - matches.sum(), 0))
        )
    return messages
