"""scikit-learn's estimator checks, with each row of X treated as an image of height 1."""

import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from ivnet import NeocognitronClassifier, NeocognitronFeatures
from ivnet._imaging import validation


class RowClassifier(NeocognitronClassifier):
    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        # Min-max scaling reduces a row of two features to one bit.
        tags.classifier_tags.poor_score = True
        return tags


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(
    [RowClassifier(augment=0, max_planes=8, n_components=16), NeocognitronFeatures(max_planes=8)]
)
def test_estimator_checks(estimator, check, monkeypatch):
    monkeypatch.setattr(validation, "_infer_image_shape", lambda width, image_shape: (1, width))
    check(estimator)
