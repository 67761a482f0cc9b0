"""All that Queuedeck stores, in SQLite."""
