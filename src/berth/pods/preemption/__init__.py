"""The search for victims, on every node at once."""
