"""The offline driver: files in, decisions applied in memory."""
