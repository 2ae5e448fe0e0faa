"""The code keeps the shape that docs/architecture.md describes."""

import ast
import importlib
import pickle
from pathlib import Path

import pytest

import ivnet

ROOT = Path(ivnet.__file__).parent
FOUNDATIONS = {"_core", "_utils", "_validation", "_estimator", "_imaging"}
MODELS = {"interpolating", "neocognitron", "tam", "fields"}
BELOW_PREDICTION = FOUNDATIONS | MODELS | {"_inference", "datasets", "pretrained", "serialization"}
BELOW_WORKFLOWS = BELOW_PREDICTION | {"labelling", "output", "pages", "plot", "prediction", "forms"}
MAY_IMPORT = {
    "_utils": {"_core"},
    "_validation": {"_utils"},
    "_estimator": FOUNDATIONS - {"_imaging"},
    "pretrained": set(),
    "_imaging": FOUNDATIONS,
    "interpolating": FOUNDATIONS,
    "neocognitron": FOUNDATIONS | {"interpolating"},
    "tam": FOUNDATIONS,
    "fields": FOUNDATIONS | {"interpolating", "neocognitron", "load", "pretrained"},
    "datasets": FOUNDATIONS,
    "serialization": FOUNDATIONS | MODELS | {"_inference"},
    "plot": FOUNDATIONS | MODELS,
    "_inference": FOUNDATIONS | MODELS,
    "output": FOUNDATIONS | {"plot"},
    "prediction": BELOW_PREDICTION | {"output"},
    "pages": FOUNDATIONS | {"datasets", "prediction", "pretrained"},
    "forms": FOUNDATIONS
    | {"datasets", "fields", "output", "pages", "plot", "prediction", "pretrained"},
    "evaluation": BELOW_WORKFLOWS,
    "inspection": BELOW_WORKFLOWS,
    "review": BELOW_WORKFLOWS,
    "training": BELOW_WORKFLOWS | {"evaluation"},
    "cli": {*ivnet.__all__, "pages"},
    "labelling": FOUNDATIONS | MODELS,
}


def iter_imports(package):
    """Yield the dotted path, below ivnet, of each name that the package takes from another."""
    for file in (ROOT / package).glob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "ivnet":
                paths = ([*node.module.split(".")[1:], alias.name] for alias in node.names)
                yield from (path for path in paths if path[0] != package)


@pytest.mark.parametrize("package", sorted(path.parent.name for path in ROOT.glob("*/__init__.py")))
def test_imports_go_one_way_and_take_nothing_private(package):
    imported = list(iter_imports(package))
    assert {path[0] for path in imported} <= MAY_IMPORT[package]
    assert not [path for path in imported if any(name.startswith("_") for name in path[1:])]


def test_cli_imports_only_public_names():
    for *modules, name in iter_imports("cli"):
        assert name in importlib.import_module(".".join(["ivnet", *modules])).__all__


def test_cli_is_within_line_limit():
    assert sum(path.read_bytes().count(b"\n") for path in (ROOT / "cli").glob("*.py")) <= 1500


def test_fitted_model_predicts_without_scikit_learn(run_python, fitted, rows, tmp_path):
    images = rows[0][:3].reshape(3, *fitted.model_.input_spec.shape)
    (tmp_path / "model").write_bytes(pickle.dumps((fitted.model_, images)))
    script = """
        import pickle, sys
        import ivnet.tam
        from ivnet._utils.context import ExecutionContext

        with open("model", "rb") as file:
            model, samples = pickle.load(file)
        context = ExecutionContext()
        function = model.readout.get_explain_function(context)
        measured = model.compute_distances(function, samples, context)
        print(*model.readout.build_explanation([measured]).answer.labels, "sklearn" in sys.modules)
    """
    assert run_python(script) == "0 1 2 False"
