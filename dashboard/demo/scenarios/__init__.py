"""One file for each scenario. Its name is the scenario's address."""
