"""OpenAI's API, without a language model: the input is the code."""

from sandpool.http.dialect import Dialect
from sandpool.http.openai import containers, files, responses, threads
from sandpool.http.openai.errors import PREFIX, render

DIALECT = Dialect(
    PREFIX, [files.router, containers.router, responses.router, threads.router], render
)
