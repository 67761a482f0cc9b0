"""Fleets with scripted incidents and healthy look-alikes. docs/diagnoses.md has the method."""
