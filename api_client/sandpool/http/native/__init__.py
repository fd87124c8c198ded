"""sandpool's own routes, a module for each resource."""

from fastapi import Response

from sandpool.http.errors import Problem
from sandpool.http.native import batches, files, jobs, service, sessions
from sandpool.http.replies import reply

ROUTERS = (jobs.router, batches.router, files.router, sessions.router, service.router)
_NO_ROUTE = {
    404: "Not found. No route has this path; /docs lists them. The base URL ends in /openai/v1 "
    "for OpenAI's clients, and in /judge0 for Judge0's.",
    405: "This path does not take this method; /docs lists those that it takes.",
}


def render(problem: Problem) -> Response:
    detail = _NO_ROUTE[problem.status_code] if problem.unrouted else problem.detail
    error = {"detail": problem.fields or detail, "code": problem.code}
    return reply(error, problem.status_code, problem.headers)
