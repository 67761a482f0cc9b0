"""Decoding, masking and matching: pure functions of bytes. Nothing is ever unpickled."""
