"""Other products' APIs, served by translating to the public client."""
