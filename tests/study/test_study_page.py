"""The rating page, driven in headless Chromium as a reader would use it."""

import csv
import io
import shutil

import numpy as np
import pytest
from PIL import Image
from study_packs import epochs, key_of, noise, pictures

from bfm2.data.channels import PAPER_CHANNELS
from bfm2.study import analyse, pack

pytestmark = pytest.mark.slow

ROWS = """Fp1-F7 F7-T7 T7-P7 P7-O1 Fp1-F3 F3-C3 C3-P3 P3-O1 Fz-Cz Cz-Pz
Fp2-F4 F4-C4 C4-P4 P4-O2 Fp2-F8 F8-T8 T8-P8 P8-O2"""
MARKUP = "=</script><i>Zoë $style"
COMMENT = '=1+2, "45" <i>µV</i>;@A1'


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    found = map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])
    if not (program := next(filter(None, found), None)):
        pytest.skip("no Chromium or Chrome is on the PATH")
    with api.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


@pytest.fixture
def tab(browser):
    context = browser.new_context(viewport={"width": 900, "height": 1200}, offline=True)
    errors = []
    context.on("weberror", lambda event: errors.append(event.error))
    yield context.new_page()
    context.close()
    assert not errors


def small_pack(out):
    return pack(epochs(noise()), epochs(noise(4, 1)), out, ["A", MARKUP], n=2, checks=1)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return small_pack(tmp_path_factory.mktemp("s") / "pack")


def begin(tab, page, px_per_mm="4"):
    tab.goto(page.as_uri())
    tab.fill("#scale", px_per_mm)
    tab.click("#start")


def export(tab, folder):
    with tab.expect_download() as event:
        tab.click("#export")
    event.value.save_as(path := folder / event.value.suggested_filename)
    return path


def test_from_calibration_through_a_reload_to_the_analysis(tab, study, tmp_path):
    kinds, files = key_of(study)["kind"], []
    answers = {
        "A": {"real": 1, "generated": 4, "check": 5},
        MARKUP: {"real": 5, "generated": 2, "check": 3},
    }
    for reader, page in study.pages.items():
        begin(tab, page)
        assert tab.inner_text("#reader") == reader
        for number, (segment, png) in enumerate(pictures(page).items(), 1):
            if number == 2:
                tab.type("#comment", COMMENT)  # Its digits must not rate anything.
                tab.reload()
            assert tab.inner_text("#heading") == f"Trial {number} of 5"
            assert tab.inner_text("#segment") == segment
            assert tab.get_attribute("#traces", "src").endswith(png)
            rating = answers[reader][kinds[segment]]
            if number == 3:
                tab.locator("#answers button").nth(rating - 1).dblclick()
            else:
                tab.keyboard.press(str(rating))
        assert COMMENT in tab.inner_text("#rows") and not tab.locator("i").count()
        files.append(export(tab, tmp_path))

    result = analyse(files, study.key)
    assert result.readers["auc"].to_dict() == {"A": 1, MARKUP: 0, "pooled": 0.5}
    assert result.attention["caught"].to_dict() == {"A": 1, MARKUP: 0}
    assert result.ratings["comment"].tolist().count(COMMENT) == 2
    for separator in ",;":  # Spreadsheets split at one or the other.
        lines = files[1].read_text("utf-8-sig").splitlines()
        cells = [cell for row in csv.reader(lines, delimiter=separator) for cell in row]
        assert not any(cell.startswith(tuple("=+-@")) for cell in cells)


def test_the_drawing_is_to_scale_with_negative_up(tab, tmp_path):
    """Fz dips by 56 µV at 1 s and at 3 s: 8 mm upwards, and 20 mm apart."""
    t, x = np.arange(800) / 200, 0.1 * noise(1, n_times=800)
    for moment in (1, 3):
        # With as much area above zero as below, the high-pass leaves the dip alone.
        u = ((t - moment) / 0.12) ** 2
        x[0, PAPER_CHANNELS.index("Fz")] -= 0.56 * (1 - u) * np.exp(-u / 2)
    study = pack(epochs(x), epochs(x), tmp_path / "pack", ["A"], n=1)
    tab.goto(study.pages["A"].as_uri())
    tab.fill("#scale", "6")
    card = tab.locator("#card").bounding_box()
    assert card["width"] == pytest.approx(85.6 * 6, abs=0.1)
    tab.click("#start")

    assert tab.locator("#labels span").all_inner_texts() == ROWS.split()
    bar = tab.locator("#bar").bounding_box()
    assert (bar["width"], bar["height"]) == pytest.approx((60, 6 * 50 / 7), abs=0.1)
    paper = tab.locator("#traces").bounding_box()
    label = tab.get_by_text("Fz-Cz").bounding_box()
    baseline = round(label["y"] + label["height"] / 2 - paper["y"])
    shot = Image.open(io.BytesIO(tab.screenshot(clip=paper)))
    dark = np.asarray(shot.convert("L")) < 190
    # The chain above lies flat at 10.5 mm, so look up to just below it.
    above = dark[baseline - 54 : baseline - 24]
    assert above.shape[1] == 4 * 10 * 6
    for half in np.hsplit(above, 2):
        down, across = np.nonzero(half)
        assert (54 - down.min()) / 6 == pytest.approx(8, abs=0.25)
        assert across.mean() / 6 == pytest.approx(10, abs=0.25)


def test_slips_can_be_mended_and_an_early_export_is_named(tab, study, tmp_path):
    begin(tab, study.pages["A"])
    for key in ["6", "Control+1"]:
        tab.keyboard.press(key)
    for _ in range(3):
        tab.keyboard.down("1")  # Held.
    tab.keyboard.up("1")
    assert tab.inner_text("#heading") == "Trial 2 of 5"
    tab.click("#back")
    tab.keyboard.press("5")
    tab.click("#review")
    path = export(tab, tmp_path)
    assert path.read_text("utf-8").splitlines()[1].endswith(',5,""')
    with pytest.raises(ValueError, match="A-ratings.csv, line 3 .* rating is missing"):
        analyse(path, study.key)


def test_progress_belongs_to_one_pack_and_holds_across_tabs(tab, study, tmp_path):
    begin(tab, study.pages["A"])
    other = tab.context.new_page()
    other.goto(small_pack(tmp_path / "pack").pages["A"].as_uri())
    assert other.is_visible("#calibration")
    other.goto(study.pages["A"].as_uri())
    other.keyboard.press("1")
    tab.get_by_text("Trial 2 of 5").wait_for(timeout=5000)


def test_a_new_zoom_or_screen_asks_for_calibration(tab, study):
    begin(tab, study.pages["A"])
    tab.keyboard.press("1")
    tab.add_init_script("window.devicePixelRatio = 1.25")
    tab.reload()
    tab.keyboard.press("1")
    tab.click("#start", timeout=5000)
    assert tab.inner_text("#heading") == "Trial 2 of 5"


def test_an_embedded_page_works_and_warns_if_it_cannot_save(tab, study):
    # A sandbox withholds storage, as some notebook viewers do.
    sandbox = '<iframe sandbox="allow-scripts"'
    tab.set_content(study.iframe(MARKUP).replace("<iframe", sandbox))
    frame = tab.frame_locator("iframe")
    frame.locator("#start").click()
    frame.locator("#answers button").first.click()
    assert frame.locator("#heading").inner_text() == "Trial 2 of 5"
    assert frame.locator("#unsaved").is_visible()
