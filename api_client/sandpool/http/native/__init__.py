"""sandpool's own routes, a module for each resource."""

from fastapi import Response

from sandpool.http.native import batches, files, jobs, service, sessions
from sandpool.http.problems import Problem
from sandpool.http.replies import reply

ROUTERS = (jobs.router, batches.router, files.router, sessions.router, service.router)


def render(problem: Problem) -> Response:
    error = {"detail": problem.fields or problem.detail, "code": problem.code}
    return reply(error, problem.status_code, problem.headers)
