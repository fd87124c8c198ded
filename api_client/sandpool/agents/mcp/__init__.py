"""The server behind `sandpool mcp`."""
