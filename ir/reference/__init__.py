"""What the graph dialect's named ops mean, in NumPy. The interpreter calls these."""
