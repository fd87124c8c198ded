from benchmarks.chaos import run_chaos


def test_each_job_gets_one_right_result_while_workers_and_redis_are_killed(base_images):
    # With three kills, no job can use up its four attempts.
    report = run_chaos(jobs=24, kills=3)

    assert report.problems == []
    assert report.workers_killed == 3
