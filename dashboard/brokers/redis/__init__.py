"""Redis and Valkey: streams, lists, schedules and channels."""
