"""Reservations in time for blocked Workloads, and the lending of their room. Kueue has neither."""
