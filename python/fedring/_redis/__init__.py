"""Embedding tables in Redis, through redis-py."""
