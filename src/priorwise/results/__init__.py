"""Answers that need one posterior."""
