"""Plans moves of running pods that empty nodes, or make room for pods that wait."""
