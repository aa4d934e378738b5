import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

from tests.helpers import small, train, write_config
from trainers.cli.main import tiltyard
from trainers.experiments.reports import charts
from trainers.experiments.reports.reading import read_run

REWARD = ("Balance", "Environment/Cumulative Reward")
MARKUP = "<img src=x onerror=document.title=1>"


def run(name, seed=1, resume=False, parameters=None, **behavior):
    settings = {"behaviors": {"Balance": small(**{"max_steps": 1000, **behavior})}}
    start = {"run_id": name, "resume": resume}
    train(
        settings | {"environment_parameters": parameters},
        game="scene:balance",
        seed=seed,
        checkpoint_settings=start,
    )


@pytest.fixture
def browser(monkeypatch):
    program = next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)
    if not (program and (driver := shutil.which("chromedriver"))):
        pytest.skip("Chromium and chromedriver are not on the PATH")
    monkeypatch.setenv("SE_OFFLINE", "true")
    monkeypatch.setenv("SE_AVOID_STATS", "true")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    flags = """headless disable-gpu disable-quic no-first-run disable-background-networking
    disable-component-update disable-sync window-size=1200,900""".split()  # noqa: SIM905
    flags += ["host-resolver-rules=MAP * ~NOTFOUND", f"user-data-dir={Path('profile').absolute()}"]
    for flag in flags + ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


def test_the_page_in_a_browser(browser):
    for seed in (1, 2, 3):
        run(f"base-{seed}", seed)
    run("a&lt;b", network_settings={"hidden_units": 8}, parameters={MARKUP: 1})
    rate = {"behaviors.Balance.hyperparameters.learning_rate": {"log_uniform": [1e-4, 1e-2]}}
    write_config({"Balance": small()}, sweep={"trials": 8, "parameters": rate})
    assert tiltyard(["sweep", "config.yaml", "--run-id", "s", "--env", "scene:balance"]) == 0
    assert tiltyard(["report", "base-*", "a&lt;b", "results/s"]) == 0
    browser.get(Path("report.html").absolute().as_uri())

    def find(selector):
        return browser.find_elements(By.CSS_SELECTOR, selector)

    assert [label.text for label in find("label")[:2]] == ["base (3 seeds)", "a&lt;b"]
    by_steps, by_seconds = (figure for figure in find("figure") if figure.is_displayed())
    assert (
        "steps" in by_steps.text and "seconds" in by_seconds.text and by_steps.size["width"] > 400
    )
    shapes = by_steps.find_elements(By.CLASS_NAME, "group-0")
    assert len(shapes) == 5 and all(s.is_displayed() for s in shapes)  # mean, interval and seeds
    find("#show-0")[0].click()
    assert not any(s.is_displayed() for s in shapes) and find(".group-1")[0].is_displayed()
    assert "base (3 seeds) 3 1,000" in find(".standings")[0].text
    differences = find(".settings")[0].text
    assert (
        "hidden_units 16 8 16" in differences
        and "seed " not in differences
        and "beta" not in differences
    )
    assert MARKUP in differences and not find("img, script") and browser.title == "Training report"
    assert "learning_rate 100%" in find(".importances")[0].text.replace("\n", " ")
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    assert browser.get_log("browser") == []
    browser.set_window_size(500, 800)
    assert browser.execute_script("return document.body.scrollWidth <= window.innerWidth")


def test_seeds_are_pooled_over_the_stretch_that_all_reached():
    curves = [np.array([[0, 0, 0], [10, 1, 10]]), np.array([[0, 0, 2], [20, 1, 22]])]
    places, mean, margin = charts.pooled(curves, charts.STEPS)
    assert (places.tolist(), mean.tolist(), margin.tolist()) == (
        [0, 10],
        [1, 11],
        pytest.approx([12.706] * 2),
    )


def test_a_resumed_run_is_one_curve_without_what_was_done_twice():
    run("r", checkpoint_interval=500)
    max(Path("results/r/Balance").glob("*-1*.safetensors")).unlink()
    next(Path("results/r/Balance").glob("events*")).rename(
        "results/r/Balance/events.out.tfevents.9"
    )
    run("r", resume=True, max_steps=1500)
    steps, seconds, _ = read_run(Path("results/r"), "r").curves[REWARD].T
    assert steps[-1] == 1500 and (np.diff(steps) > 0).all() and (np.diff(seconds) >= 0).all()


def test_what_is_no_run_and_what_is_no_report_are_left_alone(capsys):
    Path("empty").mkdir()
    Path("notes.html").write_text("mine")
    for arguments, message in (
        (["nothing"], "There is no run 'nothing'"),
        (["empty"], "holds no statistics"),
        (["empty", "--out", "notes.html"], "is not a report"),
    ):
        assert tiltyard(["report", *arguments]) == 1 and message in capsys.readouterr().err
