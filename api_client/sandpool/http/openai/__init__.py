"""OpenAI's API."""

from sandpool.http.dialect import Dialect
from sandpool.http.native import render

DIALECT = Dialect("/openai/v1", [], render)
