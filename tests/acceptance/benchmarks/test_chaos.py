from benchmarks.chaos import run_chaos, run_stalls


def test_each_job_gets_one_right_result_while_workers_and_redis_are_killed(base_images):
    # With three kills, no job can use up its four attempts.
    report = run_chaos(jobs=24, kills=3)

    assert report.problems == []
    assert report.workers_killed == 3


def test_no_tight_job_suffers_from_stalls_a_failover_or_a_costly_neighbour(base_images):
    report = run_stalls(jobs=24, output_mb=24)

    assert report.problems == []
    assert sum(report.jobs_by_attempts.values()) == 24
