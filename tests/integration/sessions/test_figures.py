"""Plots in a `python-data` session."""

import pytest


@pytest.fixture
def session(full_client):
    with full_client.session("python-data") as session:
        session.run("import os, pandas as pd, matplotlib.pyplot as plt")
        yield session


def test_figures_come_back_with_distinct_names(session):
    session.write("sales.csv", "shop,units\nn,4\ns,6\n")
    session.run("sales = pd.read_csv('sales.csv')")

    shown = session.run("sales.plot.bar(x='shop'); plt.show()")
    left_open = session.run("os.remove('figure-1.png'); sales.plot.line();")
    broken = session.run("plt.plot([1]); 1 / 0")

    assert (list(shown.files), list(left_open.files)) == (["figure-1.png"], ["figure-2.png"])
    assert left_open.files["figure-2.png"].read().startswith(b"\x89PNG")
    assert (shown.stderr, broken.files, session.run("pass").files) == ("", {}, {})

    assert session.run("os.remove('figure-2.png'); os._exit(1)").state_lost
    restarted = session.run("import matplotlib.pyplot as plt; plt.plot([1])")
    assert list(restarted.files) == ["figure-3.png"]


def test_a_figure_belongs_to_the_call_that_drew_or_named_it(session):
    exited = session.run("figure, axes = plt.subplots(); axes.plot([1, 2]); raise SystemExit")
    named = session.run("axes.set_title('Again'); figure")
    once = session.run("plt.plot([1]); plt.gcf()")

    names = [list(each.files) for each in (exited, named, once)]
    assert names == [["figure-1.png"], ["figure-2.png"], ["figure-3.png"]]
    assert named.files["figure-2.png"].read() != exited.files["figure-1.png"].read()
