"""The truth suite for job frameworks, with their real workers."""
