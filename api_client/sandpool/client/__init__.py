"""The clients. All logic is written once, as steps; `sync` and `aio` only carry them out."""
