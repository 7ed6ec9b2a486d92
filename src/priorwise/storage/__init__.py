"""Saved fits: a zip archive of JSON and arrays, which holds data and never code."""
