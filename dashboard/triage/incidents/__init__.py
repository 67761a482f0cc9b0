"""From findings to incidents: what belongs together, what was tried, and how it ended."""
