import base64
import json
import os
import re
import shutil
from dataclasses import replace

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import explained
import stamapper
from stamapper import InputError
from stamapper.plots import content, points

FLAGS = (
    "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync"
)
PIXELS_OF = """
const [hex, done] = arguments, map = document.getElementById("map");
requestAnimationFrame(() => {
  const copy = new OffscreenCanvas(map.width, map.height).getContext("2d");
  copy.drawImage(map, 0, 0);
  const pixels = new Uint32Array(copy.getImageData(0, 0, map.width, map.height).data.buffer);
  const wanted = parseInt("ff" + hex.slice(5, 7) + hex.slice(3, 5) + hex.slice(1, 3), 16);
  done(pixels.filter((value) => value === wanted).length);
});
"""


@pytest.fixture(scope="module")
def browser(need, lacking):
    need("selenium")
    from selenium import webdriver

    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        lacking("chromium and chromedriver are not on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in [*FLAGS.split(), "window-size=1280,1000", *(["no-sandbox"] if as_root else [])]:
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as session:
        yield session


@pytest.fixture
def visit(browser, tmp_path):
    """Open a result's report, and afterwards check that the page logged nothing and asked for nothing."""
    path = tmp_path / "report.html"

    def page(result):
        browser.get("about:blank")
        browser.get_log("performance")
        browser.get(stamapper.report(result, path).as_uri())
        return browser.find_element("tag name", "main").text

    yield page
    assert browser.get_log("browser") == []
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    asked = {event["params"]["request"]["url"] for event in events if event["method"] == "Network.requestWillBeSent"}
    assert {url for url in asked if not url.startswith("data:")} == {path.as_uri()}


def test_the_page_opens_with_the_verdict_and_shows_markup_as_text(browser, visit):
    text = visit(explained.annotated())
    assert (
        text.startswith("The reference fits")
        and "60 of 60" in text
        and "Low counts 1 (<0.1%)" in " ".join(text.split())
    )
    assert explained.SCRIPT in text and browser.title == "Cell-type annotation · STAMapper"
    assert len(browser.find_elements("tag name", "script")) == 2 and not browser.find_elements("tag name", "img")


def test_the_map_zooms_and_isolates_labels(browser, visit):
    result = explained.result()
    visit(result)
    colours = stamapper.pl.colours(result)

    def pixels():
        return [browser.execute_async_script(PIXELS_OF, colours[name]) for name in ("L2/3", "Astrocyte")]

    whole = pixels()
    assert min(whole) > 0
    browser.find_element("id", "out").click()
    assert 0 < pixels()[0] < whole[0]
    browser.find_element("xpath", "//*[@id='legend']/button[.='L2/3']").click()
    assert pixels()[0] > pixels()[1] == 0
    browser.find_element("id", "reset").click()
    assert pixels() == whole
    browser.find_element("css selector", "#section :last-child").click()
    assert pixels() != whole
    browser.find_element("css selector", "#colour :last-child").click()
    assert pixels() == [0, 0]


def test_novel_groups_come_with_their_markers(browser, visit):
    result = explained.result("scbol")
    visit(result)
    marker = result.tables["markers"].query("group == 'novel_1'")["gene"].iloc[0]
    assert {"novel_1", marker} <= set(browser.find_element("id", "unknown").text.split())


def test_a_label_whose_cells_lack_its_markers_is_doubted(browser, visit):
    result = explained.result()
    assert all(2 * len(row["weak"]) < len(row["markers"]) for row in content.labels(result) if row["kind"] == "type")
    table = result.tables["expression"]
    silenced = table.assign(mean=table["mean"].mask((table["dataset"] == "query") & (table["group"] == "L2/3"), 0))
    visit(replace(result, info=result.info | {"tables": result.tables | {"expression": silenced}}))
    [doubt] = browser.find_elements("css selector", ".doubtful")
    assert doubt.text == "0 of 5" and doubt.find_element("xpath", "..").text.startswith("L2/3")


def test_a_misfit_without_coordinates_says_so_first(browser, visit):
    query, reference = stamapper.simulate(n_cells=600, n_reference=300)
    query = ad.AnnData(np.random.default_rng(0).poisson(2, query.shape), var=query.var)
    stamapper.annotate(query, reference, label_key="cell_type", progress=False)
    text = visit(query)
    assert text.startswith("The reference does not fit") and browser.find_elements("css selector", "#verdict.bad")
    assert "0 of 6" in text and not browser.find_elements("id", "map")


def test_a_saved_model_is_reported_under_the_new_querys_gene_names(visit):
    query, reference = stamapper.simulate(n_cells=300, n_reference=300, n_genes=40, n_types=2)
    model = stamapper.fit(query, reference, label_key="cell_type", progress=False)
    query.var_names = query.var_names.str.upper()
    model.predict(query, progress=False)
    text = visit(query)
    assert "GENE" in text and not re.search(r"Gene\d", text)


def test_a_single_cell_can_be_reported(visit):
    assert "of 1 cells" in visit(explained.annotated()[5:6].copy())


def test_the_map_holds_each_placed_cell():
    result = explained.result()
    coordinates = result.coordinates.copy()
    coordinates[:3] = np.nan
    colours = stamapper.pl.colours(result)
    data = points.map_data(replace(result, coordinates=coordinates), colours)
    xy, codes = (np.frombuffer(base64.b64decode(data[name]), "<u2") for name in ("xy", "label"))
    assert data["unplaced"] == 3 and [section["size"] for section in data["sections"]] == [597, 600]
    places = coordinates[600:] - coordinates[600:].min(axis=0)
    slow = pd.DataFrame(places / places.max() * 65535).groupby(result.column("label")[600:].to_numpy()).mean()
    found = pd.DataFrame(xy.reshape(-1, 2)[597:]).groupby(np.array(data["names"])[codes[597:]]).mean()
    np.testing.assert_allclose(found, slow, atol=1)


def test_over_a_million_cells_take_under_15_megabytes(tmp_path):
    result, cells = explained.result(), np.arange(1_200_000) % 1200
    large = replace(
        result,
        cells=result.cells.reset_index(drop=True).iloc[cells],
        sections=pd.Categorical(np.arange(len(cells)) // 300),
        coordinates=np.random.default_rng(0).random((len(cells), 2)),
    )
    path = stamapper.report(large, tmp_path / "large.html")
    assert path.stat().st_size < 15e6
    assert "A random 1,000,000 cells" in path.read_text() and "of 4,000 sections" in path.read_text()


@pytest.mark.parametrize(("name", "message"), [("report.h5ad", r"\.html"), ("absent/report.html", "no folder")])
def test_a_bad_path_is_refused(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        stamapper.report(explained.result(), tmp_path / name)
