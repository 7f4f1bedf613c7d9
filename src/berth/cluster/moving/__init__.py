"""Carries out plans of moves on a cluster that keeps changing. Only the live driver turns it on."""
