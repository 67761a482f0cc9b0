"""Route diagrams, from a broker's routes to the place of every box and arrow."""
