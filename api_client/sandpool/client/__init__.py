"""The sync and async clients. `base` has their logic, and a `Transport` carries their calls."""
