"""The Redis half of each action: a module named after it, with a `prepare(order, context)`."""
