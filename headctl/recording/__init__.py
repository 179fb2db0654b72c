"""Write a run down, read it back, and play it through the controller again."""
