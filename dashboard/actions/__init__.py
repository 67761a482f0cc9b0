"""All that touches a broker on request. Permission, preview, pacing and audit live here."""
