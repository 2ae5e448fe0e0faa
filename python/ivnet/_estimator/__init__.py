"""What all estimators share: base classes, components, the sample index and calibration."""
