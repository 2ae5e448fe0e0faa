"""Layer specifications of a neocognitron, and the preset architectures.

Lengths are in cells of the layer below. docs/methods.md gives the reason for each preset value.
"""

from dataclasses import replace

from ivnet._estimator.component import Component


class Contrast(Component, eq=True, kw_only=True):
    """The contrast-extracting layer U_G (eq. 15): two planes of `side` × `side` cells.

    If `centre` is set, the planes are the off-center and on-center cells of a Mexican hat filter
    whose positive part has that radius. Otherwise they are the signed gradients along x and y.
    """

    side: int
    radius: float
    centre: float | None = None
    falloff: float = 1.0
    """The ratio of the surround's weight at its outer edge to that at its inner edge."""


class SCells(Component, eq=True, kw_only=True):
    """A layer of S-cells with their V-cells (eqs. 17 and 18)."""

    side: int
    radius: float
    threshold: float = 0.0
    """The threshold θ during recognition."""
    falloff: float = 1.0
    """The V-cell's connections are c(v) = falloff ** (|v| / radius)."""
    divisive: bool = True
    """If true, eq. 17. Otherwise the response is φ[s - θ]·‖x‖, proportional to the input norm."""


class CCells(Component, eq=True, kw_only=True):
    """A layer of C-cells (eq. 20): a Gaussian center with an optional inhibitory surround."""

    side: int
    stride: int
    radius: float
    sigma: float
    gain: float = 1.0
    """The sum of the center's weights."""
    centre: float | None = None
    """The radius of the center, or None if there is no surround."""
    surround: float = 0.0
    """The surround's weights sum to -surround · gain."""
    ring_peak: float = 0.5
    """The position of maximum inhibition, from 0 (the surround's inner edge) to 1 (its outer)."""
    root: bool = False
    """If true, the activation function is a square root instead of ψ."""


class Edges(Component, eq=True, kw_only=True):
    """Supervised learning (A.4.2): one straight edge per cell-plane, evenly spaced over 360°."""

    orientations: int
    blur: float = 1.0
    """The width of the edge's intensity ramp, in pixels."""


class Competition(Component, eq=True, kw_only=True):
    """Unsupervised competitive learning (A.4.1)."""

    threshold: float
    """The threshold θ during learning."""
    hypercolumn: float
    faint: float
    """The minimum input norm that creates a cell-plane, as a fraction of the pattern's maximum."""
    decorrelation: float = 0.0
    """The strength with which the templates are decorrelated after learning; 0 disables it."""


class Stage(Component, eq=True, kw_only=True):
    """An S layer, its learning rule, and the C layer that pools it."""

    s_cells: SCells
    learning: Edges | Competition
    c_cells: CCells


class Architecture(Component, eq=True, kw_only=True):
    """All layers of a neocognitron. The first stage uses `Edges`, the others `Competition`."""

    input_side: int
    contrast: Contrast
    stages: tuple[Stage, ...]
    top: SCells | None = None
    """The highest S layer. If None, the last C layer is flattened to a single vector."""
    span: float = 1.0
    """The input layer's field of view, as a multiple of the image width."""
    aligned_span: float = 5.0
    """The field of view for an aligned image, in standard deviations of the foreground."""
    rounded: bool = False
    """If true, inference uses int8 products, which are several times faster. Training does not."""


# Sizes, radii and thresholds are those of A.5. The paper does not state the other values.
PAPER = Architecture(
    input_side=65,
    contrast=Contrast(side=71, radius=3.3, centre=1.2),
    stages=(
        Stage(
            s_cells=SCells(side=68, radius=3.4, threshold=0.55, falloff=0.95),
            learning=Edges(orientations=16, blur=1.7),
            c_cells=CCells(
                side=37,
                stride=2,
                radius=9.4,
                centre=3.4,
                sigma=3,
                gain=5,
                surround=1.2,
                ring_peak=0.6,
            ),
        ),
        Stage(
            s_cells=SCells(side=38, radius=3.4, threshold=0.50, falloff=0.9),
            learning=Competition(threshold=0.64, hypercolumn=3.1, faint=0.35),
            c_cells=CCells(
                side=21, stride=2, radius=7.4, centre=3.4, sigma=1.8, gain=40, surround=1.8
            ),
        ),
        Stage(
            s_cells=SCells(side=22, radius=3.4, threshold=0.56, falloff=0.55),
            learning=Competition(threshold=0.67, hypercolumn=3.1, faint=0.85),
            c_cells=CCells(side=13, stride=2, radius=4.4, sigma=1.5, gain=200),
        ),
    ),
    top=SCells(side=5, radius=4.9, falloff=0.35),
)

COMPACT = Architecture(
    input_side=28,
    contrast=Contrast(side=28, radius=1.5),
    stages=(
        Stage(
            s_cells=SCells(side=28, radius=0.5, threshold=0.7, divisive=False),
            learning=Edges(orientations=12),
            c_cells=CCells(side=14, stride=2, radius=2.2, sigma=1.1, root=True),
        ),
        Stage(
            s_cells=SCells(side=14, radius=1.5, threshold=0.27, divisive=False),
            learning=Competition(threshold=0.88, hypercolumn=1.5, faint=0.3, decorrelation=0.5),
            c_cells=CCells(side=5, stride=3, radius=3.3, sigma=1.3, root=True),
        ),
    ),
    aligned_span=4.6,
    rounded=True,
)

_EDGE_STAGE, _LEARNED_STAGE = COMPACT.stages
FINE = replace(
    COMPACT,
    input_side=40,
    contrast=replace(COMPACT.contrast, side=40),
    stages=(
        replace(
            _EDGE_STAGE,
            s_cells=replace(_EDGE_STAGE.s_cells, side=40),
            c_cells=replace(_EDGE_STAGE.c_cells, side=20),
        ),
        replace(
            _LEARNED_STAGE,
            s_cells=replace(_LEARNED_STAGE.s_cells, side=20),
            c_cells=CCells(side=5, stride=4, radius=4.8, sigma=1.9, root=True),
        ),
    ),
)

# "auto" starts as "compact"; `fit_first_stage` may select "fine" from the training images.
ARCHITECTURES = {"auto": COMPACT, "compact": COMPACT, "fine": FINE, "2007": PAPER}


def disable_decorrelation(architecture: Architecture) -> Architecture:
    """Return COMPACT or FINE with raw templates, which generalize better from a single image."""
    edge_stage, learned_stage = architecture.stages
    assert isinstance(learned_stage.learning, Competition)
    learned_stage = replace(
        learned_stage,
        s_cells=replace(learned_stage.s_cells, threshold=0.65),
        learning=replace(learned_stage.learning, decorrelation=0.0),
    )
    return replace(architecture, stages=(edge_stage, learned_stage))
