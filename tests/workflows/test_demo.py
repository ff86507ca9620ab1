"""The demo's tables, and its reports in a browser."""

import shutil

import pandas as pd
import pytest

from cytojax.cli import main

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    out = tmp_path_factory.mktemp("demo")
    assert main(["demo", "--out", str(out)]) == 0
    return out


def test_spots_demo_detects_only_the_simulated_effect(demo):
    scores = pd.read_csv(demo / "spots/classification.csv", index_col="condition")
    assert scores.loc["swollen", "p_value"] < 0.01 < 0.05 < scores.loc["unaffected", "p_value"]


def test_other_demos_recover_their_simulated_effects(demo):
    assert pd.read_csv(demo / "texture/classification.csv")["auc"].item() > 0.9
    index = pd.read_csv(demo / "axons/areas.csv").groupby("condition")["degeneration_index"].max()
    assert index["vehicle"] < 0.05 < 0.5 < index["toxin"]
    assert pd.read_csv(demo / "apoptosis/hill.csv")["ec50"].item() == pytest.approx(3, rel=0.4)
    hearts = pd.read_csv(demo / "heart/hearts.csv").groupby("condition")["ejection_fraction"].mean()
    assert hearts["vehicle"] - hearts["doxorubicin"] == pytest.approx(0.16, abs=0.06)


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


EXPECTED_SUMMARIES = {
    "spots": "swollen differs from wild type",
    "texture": "staurosporine against untreated",
    "axons": "differs from vehicle",
    "apoptosis": "the EC50 is",
    "heart": "lower ejection fraction",
}


@pytest.mark.parametrize("assay", EXPECTED_SUMMARIES)
def test_report_renders_offline_and_its_figures_respond(demo, browser, assay):
    page = browser.new_page(viewport={"width": 1280, "height": 900}, offline=True)
    errors = []
    requests = []
    page.on("console", lambda message: errors.append(message.text))
    page.on("request", lambda request: requests.append(request.url))
    page.goto((demo / "index.html").as_uri())
    page.locator(f"a[href^={assay}]").click()
    page.wait_for_url(f"**/{assay}/report.html")
    assert EXPECTED_SUMMARIES[assay] in page.locator(".findings").inner_text()
    assert page.locator("h2").last.inner_text() == "Methods"
    assert page.evaluate("document.images.length > 1 && [...document.images].every(i => i.naturalWidth > 0)")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.locator("figure").first.bounding_box()["y"] < 700
    assert not any(str(demo) in caption for caption in page.locator("figcaption").all_inner_texts())

    figure = page.locator("figure[tabindex]").first
    thumbnail_box = figure.bounding_box()
    if assay == "spots":
        assert page.evaluate("document.images.length > 10")
        assert thumbnail_box["y"] + thumbnail_box["height"] < 900
    figure.click()
    assert figure.bounding_box()["width"] == 1280
    figure.get_by_role("button").click()
    assert figure.bounding_box()["width"] == thumbnail_box["width"]
    assert figure.locator(".overlay").first.is_visible()
    page.get_by_role("checkbox").first.uncheck()
    assert not figure.locator(".overlay").first.is_visible()
    assert not errors
    assert all(url.startswith(("file:", "data:")) for url in requests)
