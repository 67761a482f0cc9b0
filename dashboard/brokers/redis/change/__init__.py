"""Previewing and making changes."""
