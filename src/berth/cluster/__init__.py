"""The engines wired together for both drivers, and explanations of their decisions."""
