"""Polling: counts, settings, consumers and routes."""
