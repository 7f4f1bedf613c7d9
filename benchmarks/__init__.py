"""Races against kube-scheduler, and offline speed. See docs/performance.md."""
