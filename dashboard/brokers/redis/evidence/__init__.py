"""Seeing what becomes of the messages that a job sends."""
