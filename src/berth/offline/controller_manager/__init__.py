"""Control loops that make and delete pods step by step, once a first run has ended."""
