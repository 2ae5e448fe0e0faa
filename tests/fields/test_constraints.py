"""The constraints `pattern` and `choices`."""

import itertools
import re

import numpy as np
import pytest
from hypothesis import example, given, settings, strategies as st

from ivnet import labelling
from ivnet.fields import _constraints
from ivnet.fields._constraints import Dfa
from synthetic_fields import render_handwritten, render_printed

ALPHABET = ["1", "A", "a", "ж"]
ATOMS = st.sampled_from(["a", "A", ".", r"\d", r"\w", r"[^a]", "[а-я]", r"\D", "(?i:a)"])
ANCHORS = st.sampled_from(["(?:^)", "(?:$)", r"(?:\A)", r"(?:\Z)"])
PATTERNS = st.recursive(
    ATOMS | ANCHORS,
    lambda inner: (
        st.builds("{}{}".format, inner, inner)
        | st.builds("(?:{}|{})".format, inner, inner | st.just(""))
        | st.builds("({}){}".format, inner, st.sampled_from(["*", "+", "?", "{2}", "{1,3}", "*?"]))
    ),
    max_leaves=5,
)


@given(PATTERNS)
@settings(max_examples=200)
@example("a(ж|$)1?")
@example("(^a|1)*$^|A")
def test_dfa_agrees_with_re_fullmatch(pattern):
    dfa = Dfa.from_pattern(pattern, ALPHABET)
    for length in range(5):
        for labels in itertools.product(range(len(ALPHABET)), repeat=length):
            text = "".join(ALPHABET[label] for label in labels)
            assert dfa.is_accepted(labels) == bool(re.fullmatch(pattern, text)), text


def test_bare_category_is_one_character(monkeypatch):
    """Python 3.16 parses a bare \\d without a set around it."""
    ((_, items),) = _constraints._parser.parse(r"\d")
    pattern = re.compile(r"\d")
    monkeypatch.setattr(_constraints._parser, "parse", lambda *_: items)
    dfa = Dfa.from_pattern(pattern, ALPHABET)
    monkeypatch.undo()
    assert [dfa.is_accepted([label]) for label in range(4)] == [True, False, False, False]


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        ({"pattern": "(1"}, "not a valid regular expression"),
        ({"pattern": r"(\d)\1"}, "back-references"),
        ({"pattern": r"\d*1\d{30}"}, "exceeds the limit"),
        ({"pattern": r"(\d{900}){900}"}, "exceeds the limit"),
        ({"pattern": "1" * 2001}, "over 2,000"),
        ({"pattern": "[A-Z]+"}, "outside the reader's alphabet"),
        ({"pattern": 5}, "must be a string"),
        ({"choices": "123"}, "list of strings"),
        ({"choices": []}, "1 to 100,000"),
        ({"choices": map(str, itertools.count())}, "1 to 100,000"),
        ({"choices": [12]}, "not a string"),
        ({"choices": ["AB"]}, "outside the reader's alphabet"),
        ({"choices": ["12"], "pattern": r"\d"}, "No item of choices matches"),
    ],
)
def test_read_rejects_invalid_constraints(pretrained_reader, constraints, message):
    with pytest.raises(ValueError, match=message):
        pretrained_reader.read([render_printed("1")], **constraints)


def test_pattern_constrains_all_hypotheses(pretrained_reader):
    (result,) = pretrained_reader.read([render_printed("4,208.36")], r"\d{6}")
    assert result.text == "420836"
    assert all(re.fullmatch(r"\d{6}", other.text) for other in result.alternatives)


@pytest.mark.parametrize("constraints", [{"pattern": r"[1-3]{4}"}, {"choices": ["1234", "99"]}])
def test_constraint_violation_has_low_confidence(pretrained_reader, constraints):
    mismatched, blank = pretrained_reader.read(
        [render_printed("5078"), np.full((40, 90), 200)], **constraints
    )
    assert mismatched.confidence < 0.2
    assert blank.text == ""


def test_choices_recover_occluded_character(reader):
    rng = np.random.default_rng(0)
    choices = [str(number) for number in rng.integers(10**8, 10**9, 100_000)]
    texts = choices[:10]
    images = render_handwritten(texts, seed=3)
    for image in images:
        image[:, 100:112] = 230
    assert np.mean(reader.predict(images) == texts) <= 0.5
    assert np.mean(reader.predict(images, choices=choices) == texts) >= 0.9


def test_choices_outside_alphabet_warn(pretrained_reader):
    image = render_printed("42")
    with pytest.warns(UserWarning, match="1 choices cannot be read"):
        assert pretrained_reader.predict([image], choices=["4B", "42"]) == ["42"]


@pytest.mark.parametrize(
    "constraints", [{"pattern": r"\d+"}, {"choices": [f"{number}5" for number in range(10, 99)]}]
)
def test_score_and_threshold_apply_the_constraints(pretrained_reader, constraints):
    images = [render_printed(f"{number}.5") for number in range(10, 40)]
    texts = [f"{number}5" for number in range(10, 40)]
    results = pretrained_reader.read(images, **constraints)
    accuracy = np.mean([result.text == text for result, text in zip(results, texts, strict=True)])
    assert pretrained_reader.score(images, texts, **constraints) == accuracy > 0.9
    assert pretrained_reader.score(images, texts) == 0
    min_confidence = min(result.confidence for result in results)
    threshold = labelling.threshold(pretrained_reader, images, texts, error=0.3, **constraints)
    assert threshold == pytest.approx(min_confidence, abs=1e-4)
