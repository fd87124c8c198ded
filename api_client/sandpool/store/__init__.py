"""The private storage layer: records in Redis, and large content in the blob store."""
