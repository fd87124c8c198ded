"""What is behind `sandpool mcp`. Only `protocol` imports the MCP SDK."""
