"""Holds what Queuedeck reports against a ledger of what really became of each message."""
