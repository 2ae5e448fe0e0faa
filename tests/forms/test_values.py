"""Texts as values, and joint decoding under sums."""

import math
import re
from itertools import product

import pytest
from hypothesis import given, strategies as st

from ivnet.forms import FormField, _sums
from ivnet.forms._template import FormSum
from ivnet.forms._values import (
    build_constraint,
    build_label_pattern,
    is_equivalent,
    normalize_label,
    parse_text,
)


def create_field(field_type, **keys):
    return FormField("a", field_type, (0, 0, 9, 9), **keys)


INTEGER, BOXES = create_field("integer"), create_field("integer", length=3)
DECIMAL, DATE = create_field("decimal"), create_field("date", format="%d/%m/%Y")
CENTS = create_field("decimal", length=5, decimals=2)
FIELDS = INTEGER, BOXES, DECIMAL, DATE, CENTS, create_field("date"), create_field("date", length=6)


@pytest.mark.parametrize(
    ("field", "text", "values"),
    [
        (INTEGER, "-1,250", ["-1250"]),
        (INTEGER, "-", [""]),
        (BOXES, "0 0 7", ["7"]),
        (BOXES, "--7", ["7"]),
        (BOXES, "-27", ["27", "-27"]),
        (DECIMAL, "1.250,70", ["1250.70"]),
        (DECIMAL, "1,250", ["1250", "1.250"]),
        (DECIMAL, "0,250", ["0.250"]),
        (DECIMAL, "12.-", ["12"]),
        (DECIMAL, "1,250,000", ["1250000"]),
        (create_field("decimal", decimal_mark=","), "1,250", ["1.250"]),
        (CENTS, "1250", ["12.50"]),
        (CENTS, "125--", ["125.00"]),
        (DECIMAL, "47 29", ["4729", "47.29"]),
        (create_field("decimal", decimals=2), "4729", ["4729", "47.29"]),
        (DATE, "24/12/65", ["1965-12-24"]),
        (DATE, "3.4.21", ["2021-04-03"]),
        (DATE, "03 042021", ["2021-04-03"]),
        (DATE, "31/02/2021", []),
        (create_field("date"), "3 - 4-21", ["3-4-21"]),
    ],
)
def test_text_is_parsed(field, text, values):
    assert re.fullmatch(build_constraint(field).pattern, text)
    assert parse_text(field, text) == values


@given(st.sampled_from(FIELDS), st.data())
def test_each_value_is_equivalent_to_itself_as_a_label(field, data):
    pattern = re.compile(build_constraint(field).pattern, re.ASCII)
    for value in parse_text(field, data.draw(st.from_regex(pattern, fullmatch=True))):
        assert is_equivalent(field, value, normalize_label(field, value))


@pytest.mark.parametrize(
    ("field", "label", "texts"),
    [
        (BOXES, "7.0", ["007", "7", "- - 7"]),
        (BOXES, "0", ["000", "", "---"]),
        (DECIMAL, "1250.5", ["1,250.50", "1250,5"]),
        (CENTS, "0.05", ["005", "00005", "5"]),
        (create_field("text", pattern=r"\d{5}"), "4721", ["04721"]),
        (DATE, "2021-04-03 00:00:00", ["3.4.21", "03/04/2021", "03042021"]),
        (create_field("date"), "2021-04-03", ["3.4.21", "04/03/2021"]),
    ],
)
def test_label_matches_its_written_texts(field, label, texts):
    label = normalize_label(field, label)
    for text in texts:
        assert re.fullmatch(build_label_pattern(field, label), text)
        assert any(is_equivalent(field, value, label) for value in parse_text(field, text))


SUMS = [FormSum("c", ("a", "b")), FormSum("e", ("c", "d"))]


@given(st.lists(st.lists(st.integers(1, 9), min_size=3, max_size=3), min_size=5, max_size=5))
def test_posteriors_equal_exhaustive_enumeration(weights):
    priors = {
        name: {str(value): weight / sum(row) for value, weight in enumerate(row)}
        for name, row in zip("abcde", weights, strict=True)
    }
    expected = {name: dict.fromkeys("012", 0) for name in priors}
    for values in product("012", repeat=5):
        chosen = dict(zip(priors, values, strict=True))
        weight = math.prod(priors[name][value] for name, value in chosen.items())
        weight *= math.prod(_sums._VIOLATION_ODDS + _sums.is_satisfied(s, chosen) for s in SUMS)
        for name, value in chosen.items():
            expected[name][value] += weight
    for name, posterior in _sums.apply_sums(SUMS, priors).items():
        total = sum(expected[name].values())
        assert posterior == pytest.approx(
            {v: w / total for v, w in expected[name].items()}, abs=1e-3
        )


def test_sum_corrects_an_uncertain_term_but_not_a_certain_one():
    def decode_term(hypotheses):
        priors = {"a": hypotheses, "b": {"10.50": 0.999}, "c": {"11.5": 0.999}}
        return next(iter(_sums.apply_sums(SUMS[:1], priors)["a"].items()))

    assert decode_term({"7": 0.7, "1": 0.25}) == ("1", pytest.approx(1, abs=0.01))
    assert decode_term({"7": 0.9999, "1": 0.0001})[0] == "7"
