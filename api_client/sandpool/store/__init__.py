"""Everything that is kept in Redis or in the blob store. Nothing here is public."""
