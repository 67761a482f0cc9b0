"""Reading messages on request."""
