"""Judge0's API."""

from sandpool.http.dialect import Dialect
from sandpool.http.native import render

DIALECT = Dialect("/judge0", [], render)
