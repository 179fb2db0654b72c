"""The Gauss-Sigmoid actor-critic, and its networks."""
