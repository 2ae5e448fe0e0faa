from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

_Floats = NDArray[np.float32]
_Doubles = NDArray[np.float64]
_Levels = NDArray[np.int8]
_Ints = NDArray[np.int32]
_Indices = NDArray[np.int64]
_Images = NDArray[Any] | list[NDArray[Any]]

isa: str
supported_isas: list[str]

def get_openmp_threads() -> int: ...

COLOR_FEATURE_COUNT: int
SIZE_FEATURE_COUNT: int
MAX_MAPS: int
MAX_PIXELS: int

class GaborLayer:
    def __init__(self, filters: ArrayLike) -> None: ...
    def compute_contours(self, images: object, threads: int) -> _Floats: ...
    def compute_cell_maps(self, images: object, grid: int, threads: int) -> _Floats: ...
    def compute_level_maps(self, images: object, threads: int) -> _Floats: ...

class TamPredictor:
    def __init__(self, weights: ArrayLike, class_weights: ArrayLike) -> None: ...
    def predict(self, samples: ArrayLike, threads: int) -> tuple[_Doubles, _Doubles]: ...

class TamLearner:
    def __init__(
        self,
        weights: ArrayLike,
        class_weights: ArrayLike,
        inhibition: ArrayLike,
        experience: ArrayLike,
        initial_labels: ArrayLike,
        *,
        alpha: float,
        smoothing: float,
        inhibition_rate: float,
        match_ratio: float,
        min_feedback: float,
        vigilances: list[float],
        max_nodes_per_class: int,
    ) -> None: ...
    def learn(
        self, samples: ArrayLike, labels: ArrayLike, threads: int
    ) -> tuple[_Doubles, _Doubles]: ...
    def get_nodes(self) -> tuple[_Floats, _Floats, _Floats, _Doubles, _Ints]: ...

def standardize_rows(
    values: NDArray[Any], center: ArrayLike, scale: ArrayLike, unit_norm: bool, threads: int
) -> _Floats: ...
def split_lengths(vectors: ArrayLike) -> tuple[_Floats, _Floats]: ...
def compute_directions(
    embeddings: ArrayLike,
    first: int,
    mean_norm: float,
    min_ratio: float,
    max_ratio: float,
    blank_ratio: float,
) -> tuple[_Floats, _Floats]: ...
def copy_rows(rows: ArrayLike, out: NDArray[Any], threads: int) -> None: ...
def check_subset_count(class_sizes: ArrayLike, order: int) -> None: ...
def compute_brightness(image: NDArray[Any]) -> _Floats: ...
def is_grey(image: NDArray[Any]) -> bool: ...
def compute_hashes(images: _Images, include_color: bool, threads: int) -> _Indices: ...
def compute_border_stats(images: _Images, threads: int) -> _Floats: ...

class PackedMatrix:
    def __init__(
        self, right: ArrayLike, threads: int, rounded: bool = False, signed_inputs: bool = True
    ) -> None: ...
    def multiply(self, left: ArrayLike, threads: int) -> _Floats: ...

class ImageNormalizer:
    def __init__(
        self,
        size: int,
        pixel_spacing: float,
        remove_background: bool = False,
        light_background: bool = False,
        normalize_moments: bool = False,
        remove_clutter: bool = False,
        stroke_width: float = 0,
    ) -> None: ...
    def normalize_variants(self, images: _Images, threads: int) -> tuple[_Floats, _Floats]: ...
    def compute_auxiliary_features(self, images: _Images, threads: int) -> _Floats: ...
    def normalize_images(self, images: _Images, threads: int) -> _Floats: ...

class SLayer:
    def __init__(
        self,
        c: ArrayLike,
        in_width: int,
        in_planes: int,
        width: int,
        threshold: float,
        divisive: bool,
    ) -> None: ...

class Stage:
    def __init__(
        self,
        s_layer: SLayer,
        sums: ArrayLike,
        a: ArrayLike,
        width: int,
        stride: int,
        sqrt_activation: bool,
        row_stride: int = 0,
        max_extra_rows: int = 0,
        rounded: bool = False,
    ) -> None: ...

class Network:
    def __init__(
        self,
        normalizer: ImageNormalizer,
        contrast: ArrayLike,
        rectified: bool,
        stages: list[Stage],
        projection: tuple[PackedMatrix, _Floats] | None = None,
    ) -> None: ...
    @property
    def output_size(self) -> int: ...
    def forward(
        self, images: _Images, threads: int, distortions: tuple[_Floats, _Ints] | None = None
    ) -> _Floats: ...
    def forward_with_flags(
        self, images: _Images, threads: int
    ) -> tuple[_Floats, NDArray[np.bool_]]: ...
    def forward_normalized(self, images: ArrayLike, threads: int) -> _Floats: ...
    def compute_layers(self, image: ArrayLike) -> list[_Floats]: ...

class SelfOrganizer:
    def __init__(
        self, layer: SLayer, hypercolumn: float, min_relative_norm: float, max_planes: int
    ) -> None: ...
    def present_patterns(self, patterns: ArrayLike, threads: int) -> None: ...
    def get_sums(self) -> _Floats: ...

class ReceptiveField:
    def __init__(self, connections: ArrayLike, planes: int, size: int) -> None: ...
    @property
    def depth(self) -> int: ...
    @property
    def layer_size(self) -> int: ...
    def compute_similarities(
        self, sums: ArrayLike, samples: ArrayLike, threads: int
    ) -> _Floats: ...
    def extract_seed_vectors(self, samples: ArrayLike, threads: int) -> _Floats: ...

class SparseRows:
    def __init__(self, width: int) -> None: ...
    def append(self, rows: ArrayLike, threads: int) -> None: ...
    def expand(self, indices: ArrayLike, threads: int) -> _Floats: ...

class ReferenceLearner:
    def __init__(
        self,
        window: ReceptiveField,
        cosine: bool,
        threshold: float,
        margin: float,
        budget: int,
        sums: ArrayLike,
        labels: ArrayLike,
        counts: ArrayLike,
        exemplars: ArrayLike,
        threads: int,
        small_class_size: int = 0,
    ) -> None: ...
    def __len__(self) -> int: ...
    def start_round(self) -> None: ...
    def present_samples(
        self, samples: ArrayLike, labels: ArrayLike, sample_ids: ArrayLike, threads: int
    ) -> int: ...
    def get_state(self) -> tuple[_Floats, _Ints, _Ints, _Indices]: ...

class _Search:
    def compute_distances(
        self, samples: ArrayLike, threads: int, excluded: ArrayLike | None = None
    ) -> _Floats: ...
    def explain(self, samples: ArrayLike, threads: int) -> tuple[_Floats, _Indices, _Floats]: ...

class ExhaustiveSearch(_Search):
    def __init__(
        self,
        window: ReceptiveField,
        references: ArrayLike,
        labels: ArrayLike,
        classes: int,
        order: int,
        extrapolate: bool,
        eliminated: ArrayLike,
        threads: int,
        class_factors: ArrayLike = (),
    ) -> None: ...
    @property
    def lines(self) -> int: ...
    @property
    def planes(self) -> int: ...
    def audit(
        self, samples: ArrayLike, labels: ArrayLike, threads: int
    ) -> tuple[_Indices, _Indices]: ...
    def search(self, similarities: ArrayLike, threads: int) -> _Floats: ...

class NearestSearch(_Search):
    def __init__(
        self,
        references: ArrayLike,
        labels: ArrayLike,
        order: int,
        ridge: float,
        prefix_dim: int,
        class_factors: ArrayLike,
        threads: int,
        cosine: bool = False,
        inverse_temperature: float = 1,
    ) -> None: ...

MAX_LINE_LENGTH: int

LINE_HEIGHT: int
TEXT_HEIGHT: float

class LineGrid:
    def __init__(self, columns: ArrayLike, source: int) -> None: ...
    @property
    def source(self) -> int: ...
    @property
    def columns(self) -> _Floats: ...
    def is_same_line(self, other: LineGrid) -> bool: ...

def check_fields(images: _Images, threads: int) -> None: ...
def sample_lines(
    images: _Images,
    starts: ArrayLike,
    grids: list[LineGrid],
    knots: ArrayLike,
    stroke_radius: int,
    threads: int,
) -> tuple[_Floats, _Floats, _Indices]: ...
def quantize_directions(vectors: ArrayLike) -> _Levels: ...

class SlidingWindowEncoder:
    def __init__(
        self,
        network: Network,
        components: PackedMatrix,
        window_rows: int,
        bias: float,
        projection: tuple[PackedMatrix, ArrayLike] | None,
        local_size: int,
    ) -> None: ...
    def compute_windows(
        self, pixels: ArrayLike, starts: ArrayLike, threads: int
    ) -> tuple[_Floats, _Indices]: ...
    def encode_lines(
        self, pixels: ArrayLike, starts: ArrayLike, threads: int
    ) -> tuple[_Levels, _Indices]: ...

class FrameClassifier:
    def __init__(
        self, prototypes: ArrayLike, thresholds: ArrayLike, weights: ArrayLike, biases: ArrayLike
    ) -> None: ...
    def classify_frames(self, embeddings: ArrayLike) -> _Floats: ...
    def align_texts(
        self,
        embeddings: ArrayLike,
        starts: ArrayLike,
        classes: ArrayLike,
        text_starts: ArrayLike,
        threads: int,
    ) -> tuple[_Floats, _Floats]: ...
    def fit_output_layer(
        self,
        embeddings: ArrayLike,
        starts: ArrayLike,
        classes: ArrayLike,
        text_starts: ArrayLike,
        targets: ArrayLike | None,
        order: ArrayLike,
        batch_size: int,
        learning_rate: float,
        epsilon: float,
        threads: int,
    ) -> tuple[_Floats, _Floats]: ...

class Automaton:
    def __init__(
        self, starts: ArrayLike, labels: ArrayLike, targets: ArrayLike, accepting: ArrayLike
    ) -> None: ...

class LanguageModel:
    def __init__(
        self,
        bigram_odds: ArrayLike,
        labels: ArrayLike,
        text_starts: ArrayLike,
        text_odds: ArrayLike,
        space_label: int,
    ) -> None: ...

def decode_line(
    probabilities: ArrayLike, language_model: LanguageModel, automaton: Automaton | None
) -> list[tuple[list[int], float]]: ...

_FieldResults = tuple[_Indices, _Doubles, _Ints, _Indices, _Floats, _Indices, _Floats, _Levels]

class FieldReader:
    def __init__(
        self,
        encoder: SlidingWindowEncoder,
        classifier: FrameClassifier,
        references: NearestSearch | None,
        is_active: ArrayLike,
        is_full_size: ArrayLike,
        language_model: LanguageModel,
        band: ArrayLike,
        band_source: int,
        is_band_first: bool,
        uses_foreground: bool,
        ranking_weights: list[float],
        exit_odds: float,
        stroke_radius: int,
        min_pitch: float,
        ignores_letter_spacing: bool,
    ) -> None: ...
    def read_fields(
        self, images: _Images, automaton: Automaton | None, threads: int
    ) -> _FieldResults: ...
    def search_lines(
        self, images: _Images, labels: ArrayLike, text_starts: ArrayLike, threads: int
    ) -> tuple[_FieldResults, tuple[_Indices, list[LineGrid], _Floats, _Floats]]: ...
