"""Pages, live panels and the JSON API: the only code that knows about HTTP."""
