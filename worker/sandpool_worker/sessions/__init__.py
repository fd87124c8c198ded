"""Sessions: sandboxes that keep state between calls. Each has its own thread, and no slot."""
