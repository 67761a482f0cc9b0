"""How figures are laid out in the history, and read back from it."""
