"""OpenAI's API, without a language model: the input is the code."""

from sandpool.http.compat.openai import containers, files, responses, threads
from sandpool.http.compat.openai.protocol import PREFIX, render
from sandpool.http.dialect import Dialect

DIALECT = Dialect(
    PREFIX, [files.router, containers.router, responses.router, threads.router], render
)
