"""Frozen structs shared by every package. Times are seconds since the epoch, on our clock."""
