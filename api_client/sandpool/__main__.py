"""`python -m sandpool` is the `sandpool` command."""

try:
    from sandpool.cli import main
except KeyboardInterrupt:
    raise SystemExit(130) from None

main()
