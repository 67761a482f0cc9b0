"""Pages, and the fragments that htmx asks for."""
