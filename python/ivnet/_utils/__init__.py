"""Plumbing for every other package: types, errors, text, files, threads and linear algebra."""
