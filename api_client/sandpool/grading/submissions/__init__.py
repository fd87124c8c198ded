"""Turns a download into students, and each student's files into a program."""
