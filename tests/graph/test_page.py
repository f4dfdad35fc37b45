import shutil

import onnx
import pytest

import leanpix
from leanpix.graph.page import render
from tests.graph.helpers import TO_NCHW, TO_NHWC, parse, weights

MARKUP = "</td></table><script>document.title='ran'</script><img src=x onerror=alert(1)> & \"é\""
QUIET_BROWSER = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET_BROWSER += ["--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND"]


def model_with_markup():
    """One BatchNormalization folds. The other stays, so the page shows its name."""
    model = parse(
        f"""(float[1,8,8,3] x) => (y) {{
            t = {TO_NCHW}(x)
            c = Conv(t, w)
            folds = BatchNormalization(c, g, g, g, v)
            r = Tanh(folds)
            stays = BatchNormalization(r, g, g, g, v)
            y = {TO_NHWC}(stays)
        }}""",
        w=weights(4, 3, 3, 3),
        g=weights(4),
        v=weights(4) ** 2 + 1,
    )
    model.graph.node[4].name = MARKUP
    model.graph.input[0].name = model.graph.node[0].input[0] = "<b>x</b>"
    return model


@pytest.fixture(scope="module")
def browser():
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("no chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET_BROWSER)


def test_names_are_escaped():
    page = render([leanpix.optimize(model_with_markup()).report])
    assert "&lt;script&gt;" in page
    assert not any(tag in page for tag in ("<script", "<img", "<b>"))


def test_an_unverified_result_says_so():
    page = render([leanpix.optimize(model_with_markup(), verify=False).report])
    assert "Not verified" in page
    assert "not compared with the original" in page


def test_page_in_a_browser(browser, leanpix_cli, tmp_path):
    sources, report = [tmp_path / "a&lt;b.onnx", tmp_path / "second.onnx"], tmp_path / "report.html"
    for source in sources:
        onnx.save(model_with_markup(), source)
    assert leanpix_cli("optimize", *sources, "-o", tmp_path / "out", "--report", report).status == 0
    page, requests, complaints = (
        browser.new_context(offline=True, viewport={"width": 700, "height": 600}).new_page(),
        [],
        [],
    )
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(report.as_uri())

    first = page.locator("#model-1")
    assert first.locator("h2").inner_text() == str(sources[0])
    assert first.locator("tr", has_text="BatchNormalizations").locator("td").all_inner_texts()[1:4] == [
        "2",
        "1",
        "-50%",
    ]
    assert first.get_by_text("BatchNormalization folded into Conv").is_visible()
    assert first.locator(".good").inner_text() == "Verified"
    assert first.get_by_text("noise at 1x8x8x3").is_visible()

    name = first.get_by_text(MARKUP, exact=True)
    assert not name.is_visible()
    first.get_by_text("it cannot move ahead of Tanh").click()
    assert name.is_visible()
    assert page.locator("script, img, b").count() == 0
    assert page.title() == "leanpix optimize: 2 models"
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    page.get_by_role("link", name="second.onnx").click()
    assert page.evaluate("scrollY") > 0
    assert (requests, complaints) == ([report.as_uri()], [])
