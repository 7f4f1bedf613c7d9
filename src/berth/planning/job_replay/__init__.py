"""Runs a trace of jobs through time."""
