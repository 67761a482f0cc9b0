"""Each row is measured beside its alternative in one run, and its result is checked."""
