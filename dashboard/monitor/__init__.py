"""Polling each broker, and remembering and announcing what is found."""
