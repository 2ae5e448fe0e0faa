"""What the image model's shortcuts cost in errors and log loss: python bench/shortcuts.py"""

from copy import copy
from dataclasses import replace

import numpy as np

from data import load_fashion, load_images, load_mnist, load_usps
from ivnet import NeocognitronClassifier
from measure import compute_error_percent, print_row

DATASETS = {
    "MNIST at 5,000": lambda: load_mnist(5000),
    "MNIST at 60,000": load_mnist,
    "USPS": load_usps,
    "Fashion-MNIST at 60,000": load_fashion,
    **{
        name: lambda name=name: load_images(name)
        for name in ("meters", "signs", "photos", "omniglot")
    },
}


def with_float_stages(image_model):
    architecture = replace(image_model.encoder.architecture, rounded=False)
    encoder = replace(image_model.encoder, architecture=architecture)
    return replace(
        image_model, feature_extractor=replace(image_model.feature_extractor, encoder=encoder)
    )


def with_plain_search(image_model):
    """Search every component, in float32, with a hull for every runner-up."""
    search = replace(image_model.readout.search, components_sorted=False)
    return replace(image_model, readout=replace(image_model.readout, search=search))


def evaluate_variant(model, image_model, x, y):
    model = copy(model)
    model.model_ = image_model
    probabilities, label_indices = model.predict_proba(x), model.classes_.searchsorted(y)
    loss = -np.log(probabilities[np.arange(len(y)), label_indices]).mean()
    return f"{compute_error_percent(probabilities.argmax(axis=1), label_indices):.2f}, {loss:.3f}"


if __name__ == "__main__":
    print_row("error %, log loss", "default", "float stages", "plain search", "both")
    for name, load_split in DATASETS.items():
        x, y, x_test, y_test = load_split()
        model = NeocognitronClassifier().fit(x, y)
        float_model = with_float_stages(model.model_)
        variants = (
            model.model_,
            float_model,
            with_plain_search(model.model_),
            with_plain_search(float_model),
        )
        print_row(
            name,
            *(evaluate_variant(model, image_model, x_test, y_test) for image_model in variants),
        )
