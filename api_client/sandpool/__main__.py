"""`python -m sandpool` is the `sandpool` command."""

from sandpool.cli import main

main()
