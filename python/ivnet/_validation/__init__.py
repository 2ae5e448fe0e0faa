"""Checks of parameters, arrays and labels."""
