"""Sessions: containers that keep their state. They have threads of their own, and hold no slot."""
