"""Everything that uses Celery, kombu or Flower.

It overrides some of their private methods, so pyproject.toml pins their minor versions.
"""
