"""Prints the results of the library's functions as text."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from ivnet.cli._console import print_lines, print_table
from ivnet.output import format_count, format_list, truncate_text

if TYPE_CHECKING:
    from ivnet.evaluation import Evaluation
    from ivnet.inspection import ExplainedLabel, InputExplanation, ModelSummary, StepSummary
    from ivnet.review import ReviewReport
    from ivnet.training import EditReport, TrainingReport

_MAX_LISTED_NAMES = 64
_MAX_VALUE_LENGTH = 40


def print_training(report: TrainingReport) -> None:
    noun = report.sample_kind
    if before := report.error_before:
        samples = format_count(before.n_samples, noun)
        print_lines(f"Before this update, {before.n_errors:,} of {samples} were misclassified.")
    samples = format_count(report.n_learned, noun)
    print_lines(f"Trained on {samples} in {report.seconds:.1f} s. {_describe_classes(report)}")
    if report.n_replaced:
        samples = format_count(report.n_replaced, f"earlier {noun}")
        print_lines(f"Replaced {samples} with the same content and another label.")
    if added := report.new_classes:
        print_lines(f"New class{'es' if len(added) > 1 else ''}: {format_list(added, len(added))}")
    if error := report.estimated_error:
        print_lines(
            f"Estimated error: {error.rate:.1%}, 95% interval {error.low:.1%} to {error.high:.1%} "
            f"({error.n_errors:,} of {format_count(error.n_samples, f'held-out {noun}')})."
        )
    elif not before:
        print_lines(f"There are too few {noun}s to estimate the error.")


def print_edit(report: EditReport) -> None:
    if report.n_removed:
        print_lines(f"Forgot {format_count(report.n_removed, report.sample_kind)}.")
    if report.removed_classes:
        print_lines(f"No sample is left of {format_list(report.removed_classes)}.")
    print_lines(_describe_classes(report))


def _describe_classes(report: TrainingReport | EditReport) -> str:
    noun = "character" if report.sample_kind == "field" else "class"
    return f"{report.output} has {format_count(report.n_classes, noun)}."


def print_evaluation(result: Evaluation, max_error: float) -> None:
    noun, total = result.sample_kind, result.error.n_samples
    print_lines(f"Error: {_format_fraction(result.error.n_errors, total, noun)}")
    if (edits := result.n_character_edits) is not None:
        characters = result.n_characters or 0
        counts = f"{format_count(edits, 'edit')} in {format_count(characters, 'character')}"
        print_lines(f"Character error: {edits / max(characters, 1):.2%} ({counts})")
    if result.n_learned:
        overlap = _format_fraction(result.n_learned, total, noun)
        print_lines(f"This error is optimistic: {overlap} are in the training set.")
        if unseen := result.unseen_error:
            fraction = _format_fraction(unseen.n_errors, unseen.n_samples, noun)
            print_lines(f"Error on the rest: {fraction}")

    unit = "character" if noun == "field" else "class"
    print_lines("", f"Each {unit}:")
    scores = [
        (s.label, f"{s.count:,}", _format_percent(s.recall), _format_percent(s.precision))
        for s in result.classes
    ]
    print_table([(unit, "count", "recall", "precision"), *scores])

    if result.coverage:
        print_lines("", "Accepting only confident predictions:")
        coverage = [
            (c.threshold, _format_percent(c.accepted), _format_percent(c.error_rate))
            for c in result.coverage
        ]
        print_table([("threshold", "accepted", "error"), *coverage])
        if safe := result.safe_threshold:
            print_lines(
                f"For an error of at most {100 * max_error:g}%, use --cut-off {safe.threshold:g}. "
                f"It accepts {safe.accepted:.1%}."
            )
        else:
            print_lines(str(result.threshold_failure))

    if errors := result.misclassifications:
        print_lines("", "Most frequent confusions:")
        confusions = [(c.label, c.prediction, c.count) for c in result.confusions]
        print_table([("label", "prediction", "count"), *confusions])
        print_lines("", "Most confident misclassifications:")
        rows = [(e.label, e.prediction, f"{e.confidence:.4f}", e.input) for e in errors]
        print_table([("label", "prediction", "confidence", "input"), *rows])


def _format_fraction(count: int, total: int, noun: str) -> str:
    """Return a text such as "2.50% (5 of 200 images)"."""
    return f"{count / total:.2%} ({count:,} of {format_count(total, noun)})"


def _format_percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{fraction:.2%}"


def print_explanation(explanation: InputExplanation) -> None:
    subject, prediction = f"{explanation.name} is predicted as", explanation.prediction
    if explanation.characters is None:
        _print_examples(subject, prediction)
    else:
        print_lines(f"{subject} {prediction.label!r} (confidence {prediction.confidence:.4f})")
    if explanation.runner_up:
        _print_examples("The runner-up is", explanation.runner_up)
    if explanation.characters:
        print_table(
            (repr(c.label), f"{c.confidence:.4f}", f"like one in {', '.join(dict(c.examples))}")
            for c in explanation.characters
        )
    print_lines("")


def _print_examples(subject: str, prediction: ExplainedLabel) -> None:
    print_lines(f"{subject} {prediction.label} (confidence {prediction.confidence:.4f}), like:")
    print_table((f"weight {weight:5.2f}", name) for name, weight in prediction.examples)


def print_review(report: ReviewReport, page: Path) -> None:
    if report.n_shown:
        print_lines(f"Open {page} in a browser. It shows {format_count(report.n_shown, 'image')}.")
    else:
        print_lines(f"No image needs a review, so {page} was not written.")
    if report.n_omitted:
        print_lines(
            f"{report.n_shown + report.n_omitted:,} need a review, so {report.n_omitted:,} are not "
            "shown. Raise --count, or review again after training."
        )


def print_summary(summary: ModelSummary) -> None:
    spec = summary.input
    if spec.kind == "fields":
        inputs = "images of one line of characters"
    elif spec.kind == "images":
        inputs = f"images of any size; trained on {'×'.join(map(str, spec.shape)) or 'mixed sizes'}"
    else:
        columns = f": {format_list(spec.columns, _MAX_LISTED_NAMES)}" if spec.columns else ""
        inputs = format_count(math.prod(spec.shape), "number") + columns
    rows = [("file", f"{summary.path}, {summary.n_bytes / 1000:,.0f} kB"), ("input", inputs)]
    print_table(rows + [row for step in summary.steps for row in _describe_step(step)], indent="")


def _describe_step(step: StepSummary) -> Iterator[tuple[str, str]]:
    yield "model", step.estimator
    changes = [f"{n}={truncate_text(v, _MAX_VALUE_LENGTH)}" for n, v in step.parameters.items()]
    yield "parameters", ", ".join([step.preset, *changes])
    for title, names in ("classes", step.classes), ("characters", step.characters):
        if names is not None:
            yield title, f"{len(names):,}: {format_list(names, _MAX_LISTED_NAMES)}"
    if step.n_unaligned is not None:
        yield "fields", f"{step.n_samples:,}, of which {step.n_unaligned:,} were not aligned"
        yield "references", f"{step.n_references:,}"
    if step.min_class_size is not None:
        yield "samples", f"{step.n_samples:,}; the smallest class has {step.min_class_size:,}"
        yield "references", f"{step.n_references:,}; order {step.order}, {step.metric}"
    if step.n_planes is not None:
        yield "planes", ", ".join(f"S{n} {count:,}" for n, count in enumerate(step.n_planes, 1))
    if step.auxiliary_features:
        yield "auxiliary features", ", ".join(step.auxiliary_features)
    for title, count in ("kept images", step.n_thumbnails), ("nodes", step.n_nodes):
        if count is not None:
            yield title, f"{count:,}"
