"""Reads the handwritten fields of extracted forms, each with its own model and constraint."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial

import numpy as np

from ivnet.datasets import Dataset
from ivnet.forms._assembly import ExtractedForm
from ivnet.forms._extraction import FieldEvidence
from ivnet.forms._sums import apply_sums
from ivnet.forms._template import FormField, FormTemplate
from ivnet.forms._values import (
    build_constraint,
    build_label_pattern,
    is_equivalent,
    normalize_label,
    parse_text,
)
from ivnet.prediction import (
    DEFAULT_THRESHOLD,
    Constraint,
    Patterns,
    Predictor,
    self_train_on_stream,
)
from ivnet.pretrained import DIGITS_READER_NAME

Hypotheses = dict[str, float]
"""The probability of each value of a field, the best first."""

Reading = list[tuple[str, float]]
"""Texts and their probabilities."""

_LETTERS_READER_NAME = "@alphanumeric"
_TOP_K = 6
# A less confident field is read again with its box's lines, on which the reader errs differently.
_SECOND_OPINION_CONFIDENCE = 0.95
# A pattern of only digits, escaped symbols and operators.
_NUMERIC_PATTERN = re.compile(r"(\\d|\\\W|[-\d ,/:%+*?|(){}\[\]$])*")


class FormRecognizer:
    """`predictor` reads the fields that name no model, if it has their kind of characters."""

    def __init__(
        self, template: FormTemplate, predictor: Predictor | None, n_jobs: int | None
    ) -> None:
        self._template, self._load = template, cache(partial(Predictor.load, n_jobs=n_jobs))
        self._constraints: dict[str, Constraint] = {}
        self.groups: dict[Predictor, list[FormField]] = defaultdict(list)
        for field in template.fields:
            if field.is_written:
                self._constraints[field.name] = build_constraint(field)
                self.groups[self._select_predictor(field, predictor)].append(field)

    def _select_predictor(self, field: FormField, given: Predictor | None) -> Predictor:
        samples = field.choices or [field.pattern or "."]
        is_numeric = field.type != "text" or all(map(_NUMERIC_PATTERN.fullmatch, samples))
        if given and not field.model:
            given.check_reads_fields("a form needs a model from `train --form` or `--fields`")
            if any(c.isdigit() if is_numeric else c.isalpha() for c in given.classes):
                return given
        default = DIGITS_READER_NAME if is_numeric else _LETTERS_READER_NAME
        predictor = self._load(field.model or default)
        predictor.check_reads_fields(f"the field {field.name!r} needs a field reader")
        return predictor

    def self_train(self, forms: Iterator[ExtractedForm]) -> Iterator[ExtractedForm]:
        """Adapt each model to the first of `forms`, and return them all."""
        groups = {}
        for predictor, fields in self.groups.items():

            def get_fields(
                form: ExtractedForm, fields: list[FormField] = fields
            ) -> tuple[Dataset, Patterns]:
                data, constraints = self._build_dataset([(form, field) for field in fields], 0)
                return data, {**constraints, **self._find_confirmed_patterns(form)}

            adapted, forms = self_train_on_stream(predictor, forms, get_fields)
            groups[adapted] = fields
        self.groups = groups
        return forms

    def _find_confirmed_patterns(self, form: ExtractedForm) -> dict[str, str]:
        """Return a pattern for each confident value of a sum, which the sum may have corrected."""
        names = {name for total, terms in self._template.sums for name in (total, *terms)}
        results, patterns = self.read_values([form])[0] if names else {}, {}
        for field in (field for field in self._template.fields if field.name in names):
            value, confidence = next(iter(results[field.name].items()))
            if confidence >= DEFAULT_THRESHOLD:
                pattern = build_label_pattern(field, normalize_label(field, value))
                patterns[form.regions[field.name].full_name] = pattern
        return patterns

    def transcribe_labels(
        self, forms: Sequence[tuple[ExtractedForm, Mapping[str, str]]]
    ) -> tuple[Dataset, list[str]]:
        """Return the labelled fields with their texts, and the names of those that have none.

        A number or a date has several spellings, so the reader chooses among them.
        """
        images, texts, names, skipped = [], [], [], []
        for predictor, fields in self.groups.items():
            labelled = [
                (form, f, row[f.name]) for form, row in forms for f in fields if f.name in row
            ]
            data, constraints = self._build_dataset([item[:2] for item in labelled], 0)
            patterns: Patterns = {
                name: constraints[name] if f.type == "text" else build_label_pattern(f, label)
                for name, (_, f, label) in zip(data.names, labelled, strict=True)
            }
            spellings = (
                predictor.predict(data, patterns=patterns).labels.tolist() if labelled else []
            )
            for index, (form, field, label) in enumerate(labelled):
                text = spellings[index]
                if field.type == "text":  # Names are written in capitals, and keyed in both cases.
                    text = label.upper() if 2 * sum(map(str.isupper, text)) > len(text) else label
                values = parse_text(field, text + form.evidence[field.name].text_suffix)
                is_shown = any(is_equivalent(field, value, label) for value in values)
                if is_shown and form.evidence[field.name].is_reliable:
                    images.append(data.samples[index])
                    texts.append(text)
                    names.append(data.names[index])
                else:
                    skipped.append(data.names[index])
        return Dataset(images, np.array(texts, str), names, "images"), skipped

    def read_values(self, forms: Sequence[ExtractedForm]) -> list[dict[str, Hypotheses]]:
        """Return the hypotheses for each field of each form."""
        readings: list[dict[str, Reading]] = [{} for _ in forms]
        results = [{name: e.values or {} for name, e in form.evidence.items()} for form in forms]
        priors = [dict(result) for result in results]
        for image_index in 0, 1:
            changed = set()
            for predictor, fields in self.groups.items():
                keys = [
                    (index, field)
                    for index, result in enumerate(results)
                    for field in fields
                    if _get_confidence(result[field.name]) < _SECOND_OPINION_CONFIDENCE
                ]
                items = [(forms[index], field) for index, field in keys]
                texts = self._read_texts(predictor, items, image_index)
                for (index, field), reading in zip(keys, texts, strict=True):
                    if first := readings[index].get(field.name):
                        reading = [(text, share / 2) for text, share in first + reading]
                    readings[index][field.name] = reading
                    evidence = forms[index].evidence[field.name]
                    priors[index][field.name] = _merge_texts(field, reading, evidence)
                    changed.add(index)
            for index in changed:
                results[index] = priors[index] | apply_sums(self._template.sums, priors[index])
        for form, result in zip(forms, results, strict=True):
            for name, evidence in form.evidence.items():
                if not (evidence.is_reliable and (evidence.is_visible or next(iter(result[name])))):
                    result[name] = dict.fromkeys(result[name], 0.0)
        return results

    def _build_dataset(
        self, items: Sequence[tuple[ExtractedForm, FormField]], image_index: int
    ) -> tuple[Dataset, dict[str, Constraint]]:
        images = [form.evidence[field.name].images[image_index] for form, field in items]
        names = [form.regions[field.name].full_name for form, field in items]
        constraints = (self._constraints[field.name] for _, field in items)
        return Dataset(images, None, names, "images"), dict(zip(names, constraints, strict=True))

    def _read_texts(
        self,
        predictor: Predictor,
        items: Sequence[tuple[ExtractedForm, FormField]],
        image_index: int,
    ) -> list[Reading]:
        if not items:
            return []
        data, constraints = self._build_dataset(items, image_index)
        texts, confidences = predictor.predict(data, _TOP_K, patterns=constraints).top_k
        return [
            [(text, confidence) for text, confidence in zip(*row, strict=True) if confidence >= 0]
            for row in zip(texts.tolist(), confidences.tolist(), strict=True)
        ]


def _get_confidence(hypotheses: Hypotheses) -> float:
    return next(iter(hypotheses.values()), 0)


def _merge_texts(field: FormField, reading: Reading, evidence: FieldEvidence) -> Hypotheses:
    """Add up the texts of each value. If none has a value, the best is kept at no confidence."""
    scratch = evidence.scratch_probability
    totals: Hypotheses = defaultdict(float, {"": scratch} if scratch else {})
    for text, confidence in reading:
        values = parse_text(field, text + evidence.text_suffix)
        for value in values:
            totals[value] += (1 - scratch) * confidence / len(values)
    fallback = {max(reading, key=lambda item: item[1])[0] if field.type == "date" else "": 0.0}
    return dict(sorted(totals.items(), key=lambda item: -item[1])) or fallback
