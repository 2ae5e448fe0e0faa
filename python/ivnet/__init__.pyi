from . import (
    datasets as datasets,
    evaluation as evaluation,
    fields as fields,
    forms as forms,
    inspection as inspection,
    interpolating as interpolating,
    labelling as labelling,
    neocognitron as neocognitron,
    output as output,
    pages as pages,
    plot as plot,
    prediction as prediction,
    pretrained as pretrained,
    review as review,
    tam as tam,
    training as training,
)
from .fields import FieldReader as FieldReader
from .interpolating import InterpolatingVectorClassifier as InterpolatingVectorClassifier
from .neocognitron import (
    NeocognitronClassifier as NeocognitronClassifier,
    NeocognitronFeatures as NeocognitronFeatures,
)
from .prediction import Predictor as Predictor
from .serialization import load as load, save as save
from .tam import GaborFeatures as GaborFeatures, TAMClassifier as TAMClassifier
