"""Queuedeck: see what is stuck in a queue, and fix it without losing a message."""
