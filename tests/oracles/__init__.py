"""Float64 reference implementations of the engine. Equation numbers follow Fukushima (2007)."""
