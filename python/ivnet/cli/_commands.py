"""Each command parses its arguments, calls a library function, and prints the result.

The library is imported on use, so that --help is quick.
"""

import sys
from pathlib import Path
from typing import Any

import click
from click import option

from ivnet.cli import _options as options, _reports as reports
from ivnet.cli._console import ErrorLog, print_json, print_lines, print_status
from ivnet.cli._options import INPUT, MODEL, OUTPUT, flag, repeated
from ivnet.output import check_output_path, format_count
from ivnet.pretrained import DIGITS_READER_NAME


def _format_examples(*lines: str) -> str:
    return "\b\nExamples:\n" + "\n".join(f"  ivnet {line}" for line in lines)


@click.group(
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog=_format_examples(
        "demo",
        "read photo.jpg",
        "read marks.pdf --table",
        "template scans -o editor.html",
        "read scans --form template.json -o results.xlsx",
        "train scans -o letters.ivnet",
        "predict letters.ivnet photo.jpg",
        "train --help",
    ),
)
@click.version_option(package_name="ivnet", message="ivnet %(version)s")
def cli() -> None:
    """Train and run recognizers of fields, characters, other small images and table rows."""


@cli.command(
    epilog=_format_examples(
        "train scans -o letters.ivnet --keep-images",
        "train flowers.csv -o flowers.ivnet --label-column species",
        "train cheques.csv --fields -o amounts.ivnet",
        "train sheet.png --table --labels sheet.csv -o my.ivnet",
        "train scans --form template.json --labels corrected.xlsx -o my.ivnet",
        "train corrected.csv --add-to @digits -o mine.ivnet",
        "train more-scans --add-to letters.ivnet",
        "train mnist -o 2007.ivnet --paper --set order=1",
    )
)
@click.argument("data", type=INPUT)
@option("--output", "-o", type=OUTPUT, help="The model file to write.")
@option("--add-to", type=MODEL, metavar="MODEL", help="Extend this model; without -o, in its file.")
@flag("--merge-spellings", help="With --add-to: map a label such as Rose to the class rose.")
@repeated(
    "--new-class",
    "new_classes",
    metavar="LABEL",
    help="With --add-to: add this label as a class, however it is spelled. May be repeated.",
)
@option(
    "--model",
    "method",
    type=click.Choice(["neocognitron", "vectors", "tam"]),
    help="[default: neocognitron for images, vectors for tables]",
)
@options.fields
@flag("--paper", help="Use the published parameters.")
@repeated("--set", "assignments", metavar="NAME=VALUE", help="Set a parameter. May be repeated.")
@flag("--keep-images", help="Store thumbnails of the training images for `explain`.")
@flag("--quiet", "-q", help="Show no progress.")
@options.table
@options.form
@options.labels
@options.as_json
@options.force
@options.jobs
@options.add_load_options("train")
def train(fields: bool, keep_images: bool, quiet: bool, as_json: bool, **arguments: Any) -> int:
    """Train a model on labelled data, and save it.

    DATA is a directory with a subdirectory of images for each class; a list of images and labels,
    such as the corrected output of `predict`; a table or workbook with a column of labels; IDX
    files such as MNIST's; or an .npz archive. An unreadable image is reported and skipped, and the
    exit status is then 1.
    """
    from ivnet.training import train_model

    if fields:
        if arguments["method"]:
            raise click.UsageError("--fields conflicts with --model")
        arguments["method"] = "fields"
    parameters = options.parse_assignments(arguments.pop("assignments"))
    options.convert_page_labels(arguments)
    errors = ErrorLog()
    report = train_model(
        parameters=parameters | ({"keep_images": True} if keep_images else {}),
        verbose=not quiet and sys.stderr.isatty(),
        on_progress=(lambda _: None) if quiet else print_status,
        on_error=errors.log_error,
        **arguments,
    )
    (print_json if as_json else reports.print_training)(report)
    return errors.exit_status


@cli.command(
    epilog=_format_examples(
        "predict letters.ivnet photo.jpg",
        "predict letters.ivnet new-scans -o results.xlsx",
        "predict letters.ivnet new-scans --cut-off 0.95 --top 3 --classes A,B,C",
        "predict flowers.ivnet unknown.csv",
    )
)
@options.model
@options.inputs
@repeated("--classes", metavar="LABELS", help="Predict only these, as in 0,1,2.")
@options.prediction
def predict(**arguments: Any) -> int:
    """Print a label and a confidence for each input as CSV, or write them to a file.

    An INPUT is an image of one character, a directory or list of them, a table or workbook, or an
    IDX, .npz or .npy file. An unreadable input is reported and skipped, and the exit status is
    then 1.
    """
    from ivnet.cli._predict import write_predictions

    return write_predictions("label", **arguments)


@cli.command(
    epilog=_format_examples(
        "read photo.jpg",
        r"read scans --model amounts.ivnet --pattern '\d{3,7}' -o amounts.xlsx",
        "read marks.pdf --table --skip-rows 1 -o marks.xlsx",
        "read scans --form template.json -o results.xlsx",
        "read scans --self-train -o amounts.xlsx",
        "read names --model @alphanumeric --choices pupils.txt",
    )
)
@options.inputs
@option(
    "--model",
    metavar="MODEL",
    type=MODEL,
    default=DIGITS_READER_NAME,
    help="@alphanumeric for capitals and print, or a model from `train --fields`. "
    f"[default: {DIGITS_READER_NAME}, for numbers]",
)
@options.self_train
@options.form
@options.constraints
@options.prediction
def read(**arguments: Any) -> int:
    """Print the text of each field and a confidence as CSV, or write them to a file.

    An INPUT is an image of one line of characters, such as an amount or a date, or a directory or
    list of them. With --table it is a page, and its table is printed in its own rows and columns.
    With --form, each form gives a row. An unreadable input is reported and skipped, and the exit
    status is then 1.
    """
    from ivnet.cli._predict import write_forms, write_predictions

    options.check_form_options(arguments)
    if template := arguments.pop("form"):
        return write_forms(template, **arguments)
    return write_predictions("text", **arguments)


@cli.command(
    epilog=_format_examples(
        "template scans -o editor.html",
        "template fillable.pdf -o editor.html",
        "template template.json -o editor.html",
    )
)
@options.inputs
@option("--output", "-o", type=OUTPUT, required=True, help="The HTML page to write.")
@options.force
@options.jobs
def template(**arguments: Any) -> int:
    """Write a page on which to mark a form's fields, for --form.

    The INPUT is a blank form, filled copies, a fillable PDF, or a template to edit. The page
    saves template.json.
    """
    from ivnet.forms import write_template_editor

    errors = ErrorLog()
    count = write_template_editor(on_error=errors.log_error, **arguments)
    print_lines(f"Open {arguments['output']} in a browser. It has {format_count(count, 'field')}.")
    return errors.exit_status


@cli.command(
    epilog=_format_examples(
        "evaluate letters.ivnet other-scans", "evaluate digits.ivnet mnist --plot errors.png"
    )
)
@options.model
@click.argument("data", type=INPUT)
@option(
    "--top",
    type=click.IntRange(1),
    default=8,
    metavar="N",
    help="Confusions and misclassifications to show. [default: 8]",
)
@option(
    "--max-error",
    type=options.parse_fraction,
    default="1%",
    metavar="RATE",
    help="Find the confidence threshold for this error rate. [default: 1%]",
)
@option("--plot", type=OUTPUT, help="Draw those misclassifications, as PNG, PDF or SVG.")
@options.constraints
@options.table
@options.form
@options.labels
@options.column_patterns
@options.as_json
@options.force
@options.jobs
@options.add_load_options("test")
def evaluate(as_json: bool, **arguments: Any) -> int:
    """Measure a model's error rate, and find a confidence threshold.

    DATA is labelled, as for `train`. Samples from the training set are counted separately.
    """
    from ivnet.evaluation import evaluate_model

    options.convert_page_labels(arguments)
    errors = ErrorLog()
    predictor = options.pop_predictor(arguments)
    evaluation = evaluate_model(predictor, on_error=errors.log_error, **arguments)
    if as_json:
        print_json(evaluation)
    else:
        reports.print_evaluation(evaluation, arguments["max_error"])
    return errors.exit_status


@cli.command(
    epilog=_format_examples(
        "explain letters.ivnet photo.jpg --data scans --plot why.png",
        "explain letters.ivnet photo.jpg --layers layers.png",
        "explain flowers.ivnet unknown.csv --data flowers.csv",
    )
)
@options.model
@options.inputs
@repeated("--data", "training_data", type=INPUT, help="A training set. Repeat it for each.")
@option(
    "--top",
    type=click.IntRange(1, 32),
    default=4,
    metavar="N",
    help="Examples for each class. [default: 4]",
)
@option("--plot", type=OUTPUT, help="Draw each image beside its examples, as PNG, PDF or SVG.")
@option("--layers", type=OUTPUT, help="Draw every layer's response to one image.")
@options.force
@options.jobs
@options.add_load_options("test")
def explain(**arguments: Any) -> int:
    """Show the training samples that support each prediction.

    --plot needs --data, unless the model was trained with --keep-images.
    """
    from ivnet.inspection import explain_files

    predictor, errors = options.pop_predictor(arguments), ErrorLog()
    for explanation in explain_files(predictor, on_error=errors.log_error, **arguments):
        reports.print_explanation(explanation)
    return errors.exit_status


@cli.command(
    epilog=_format_examples(
        "review new-scans -o first.html",
        "review new-scans --model letters.ivnet -o review.html",
        "review marks.pdf --table --model @digits -o review.html",
        "review scans --form template.json -o review.html",
        "review scans --suspects -o suspects.html",
    )
)
@options.inputs
@option("--output", "-o", type=OUTPUT, required=True, help="The HTML page to write.")
@option("--model", metavar="MODEL", type=MODEL, help="Show its least confident predictions.")
@flag("--suspects", help="INPUT is labelled; show its probable label errors.")
@options.fields
@option(
    "--count",
    "-n",
    type=click.IntRange(1, 5000),
    metavar="N",
    help="The maximum number of images. [default: 100; with --form, 5000]",
)
@options.threshold(help="Show only the predictions below this confidence.")
@options.constraints
@options.table
@options.form
@options.self_train
@options.column_patterns
@options.force
@options.jobs
@options.add_load_options("train")
def review(count: int | None, self_train: bool, **arguments: Any) -> int:
    """Write a page on which to label and correct images.

    An INPUT is an image, or a directory or list of them. Without --model or --suspects, the page
    shows diverse images to start with. It saves a list that `train` takes, or with --form the
    corrected spreadsheet.
    """
    from ivnet.review import write_form_review_page, write_review_page

    options.check_form_options(arguments)
    table, errors, form = options.pop_table_selection(arguments), ErrorLog(), arguments.pop("form")
    sources = [form, arguments["model"], arguments["choices"]]
    check_output_path(arguments["output"], sources, True)
    if arguments["model"]:
        arguments["predictor"] = options.pop_predictor(arguments)
    elif not form:
        given = [arguments.pop(name) for name in ("model", "pattern", "choices", "threshold")]
        if any(value is not None for value in given) or (table and table.column_patterns):
            raise click.UsageError("--cut-off, --pattern and --choices need --model")
    if count:
        arguments["count"] = count
    if form:
        names = "inputs", "output", "predictor", "count", "threshold", "overwrite", "n_jobs"
        arguments = {name: arguments[name] for name in names if arguments.get(name) is not None}
        report = write_form_review_page(
            template=form, self_train=self_train, on_error=errors.log_error, **arguments
        )
    elif self_train:
        raise click.UsageError("--self-train needs --form")
    else:
        report = write_review_page(table=table, on_error=errors.log_error, **arguments)
    reports.print_review(report, arguments["output"])
    return errors.exit_status


@cli.command(
    epilog=_format_examples(
        "edit letters.ivnet --forget scans/A/17.png",
        "edit letters.ivnet --forget-class smudge --rename o O -o fewer.ivnet",
    )
)
@options.model
@repeated(
    "--forget",
    metavar="SAMPLE",
    help="A file, directory or list of samples, or a name that `explain` prints. May be repeated.",
)
@flag("--by-name", help="Find each SAMPLE by its recorded name, even if such a file exists.")
@repeated("--forget-class", "forget_classes", metavar="LABEL", help="A class. May be repeated.")
@repeated("--rename", metavar="OLD NEW", nargs=2, help="Rename or merge a class. May be repeated.")
@option("--output", "-o", type=OUTPUT, help="The file to write. [default: MODEL itself]")
@options.force
@options.add_load_options("train")
def edit(**arguments: Any) -> int:
    """Remove samples or classes, or rename classes, without the training data."""
    from ivnet.training import edit_model

    errors = ErrorLog()
    reports.print_edit(edit_model(on_progress=print_status, on_error=errors.log_error, **arguments))
    return errors.exit_status


@cli.command(epilog=_format_examples("info letters.ivnet"))
@options.model
@options.as_json
def info(model: Path, as_json: bool) -> None:
    """Validate a model file, and describe the model."""
    from ivnet.inspection import summarize_model

    (print_json if as_json else reports.print_summary)(summarize_model(model))


@cli.command(epilog=_format_examples("demo", "demo --export digits"))
@option(
    "--export",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIRECTORY",
    help="Also write the forms and the digits in this new directory, to try the other commands on.",
)
def demo(export: Path | None) -> None:
    """Read generated forms, and train and test on handwritten digits, with no download."""
    from ivnet.cli._demo import run_demo

    run_demo(export)
