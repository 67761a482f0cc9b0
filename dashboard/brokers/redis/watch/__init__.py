"""Polling: what is there, how much of it, and who holds it."""
