"""A request that fits no route is told where the routes are."""

import pytest


@pytest.mark.parametrize(
    ("method", "path"),
    [("GET", "/"), ("GET", "/v1/job"), ("POST", "/v1/responses"), ("POST", "/submissions")],
)
def test_an_unknown_path_names_the_list_of_routes_and_each_base_url(stalled, method, path):
    answer = stalled.request(method, path)

    assert (answer.status_code, answer.json()["code"]) == (404, "not_found")
    assert all(place in answer.json()["detail"] for place in ("/docs", "/openai/v1", "/judge0"))


def test_a_wrong_method_names_the_list_of_routes(stalled):
    answer = stalled.get("/v1/execute")

    assert (answer.status_code, answer.json()["code"]) == (405, "method_not_allowed")
    assert "/docs" in answer.json()["detail"]


def test_an_unknown_job_is_not_taken_for_an_unknown_route(stalled):
    assert "There is no job" in stalled.get("/v1/jobs/nothing").json()["detail"]


@pytest.mark.parametrize("path", ["/openai/v1/models", "/openai/v1/responses"])
def test_openais_clients_are_told_in_their_own_form(stalled, path):
    assert "no such route" in stalled.get(path).json()["error"]["message"]
