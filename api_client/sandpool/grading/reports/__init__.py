"""Writes the reports for staff and students, and fills in gradebooks."""
