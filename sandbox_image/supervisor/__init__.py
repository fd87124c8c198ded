"""The supervisor: process 1 of every sandbox. Standard library only, for Python 3.9 and later."""
