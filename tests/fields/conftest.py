"""Session-scoped data sets and readers. Copy a reader before mutating it."""

import pytest

import synthetic_fields
from ivnet import FieldReader


@pytest.fixture(scope="session")
def train_set():
    texts = synthetic_fields.generate_numbers(60, 0)
    return synthetic_fields.render_handwritten(texts), texts


@pytest.fixture(scope="session")
def test_set():
    texts = synthetic_fields.generate_numbers(40, 1)
    return synthetic_fields.render_handwritten(texts, 1), texts


@pytest.fixture(scope="session")
def reader(train_set):
    return FieldReader(augment=150).fit(*train_set)


@pytest.fixture(scope="session")
def pretrained_reader():
    return FieldReader.digits()
