"""The part of sandpool that runs beside Docker. Nothing here is public."""
