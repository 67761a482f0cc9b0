"""Conclusions, as pure functions of a reading, its recent past and the settings."""
