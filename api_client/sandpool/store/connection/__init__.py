"""Connections to Redis, which run the store's operations and ride out outages and failovers."""

from sandpool.store.connection.connections import AsyncConnection, Connection

__all__ = ["AsyncConnection", "Connection"]
