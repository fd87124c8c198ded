from benchmarks import ceiling


def test_the_sizing_benchmark_runs_jobs_on_workers_without_docker(monkeypatch, capsys):
    monkeypatch.setattr(ceiling, "_IDLE_S", 0.01)
    monkeypatch.setattr("sys.argv", ["ceiling", "--jobs", "20", "2"])

    ceiling.main()  # It exits if a job gets another's answer.

    header, _, row = capsys.readouterr().out.splitlines()
    assert row.startswith("| 2 | ")
    assert row.count("|") == header.count("|")
