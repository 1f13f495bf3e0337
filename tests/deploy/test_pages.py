"""--http, as Prometheus's own checker and a real browser see it. $CORF_SCREENSHOTS keeps images."""

import os
import shutil
import subprocess
import urllib.request

import pytest
from hosts import BUILD, need, run, status, until

HOSTILE = """<img src=x onerror="document.title='run'">\\"} 1 </script>é"""
PAGE = "http://node1:7401/"


@pytest.fixture
def job(start, secret, monkeypatch):
    monkeypatch.setenv("CORF_COORDINATOR", "127.0.0.1:7400")
    coordinator = start("corf-coordinator", "--http=node1:7401", "--servers=2", "--replicas=2")
    for _ in range(2):
        start("corf-server")
        start("corf-example-ctr", "--model=wide_deep", "--samples=50000", "--epochs=10000")
    start(BUILD / "tests/deploy/hostile", HOSTILE)
    until(lambda: {"loss", HOSTILE} <= status().get("scalars", {}).keys())
    return coordinator, run("corf", "secret", "--token", secret).strip()


def test_promtool_finds_no_fault_with_the_metrics(job):
    need("promtool")
    request = urllib.request.Request(PAGE + "metrics", None, {"Authorization": f"Bearer {job[1]}"})
    metrics = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).read()
    assert b'corf_scalar{name="loss"}' in metrics
    subprocess.run(["promtool", "check", "metrics"], input=metrics, check=True)


@pytest.fixture
def browser(monkeypatch):
    need("chromium", "chromedriver")
    webdriver = pytest.importorskip("selenium.webdriver")
    monkeypatch.setenv("no_proxy", "*")
    options = webdriver.ChromeOptions()
    for argument in ("headless", "no-sandbox", "no-proxy-server", "window-size=1400,1700"):
        options.add_argument(f"--{argument}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    service = webdriver.chrome.service.Service(shutil.which("chromedriver"))
    with webdriver.Chrome(options=options, service=service) as driver:
        yield driver


def each(browser, selector, expression="node.textContent"):
    script = f"return [...document.querySelectorAll(arguments[0])].map((node) => {expression})"
    return browser.execute_script(script, selector)


def keep_image(browser, name):
    if folder := os.environ.get("CORF_SCREENSHOTS"):
        browser.save_screenshot(f"{folder}/{name}.png")


def test_the_page_plots_a_live_job_and_shows_names_as_text(job, browser):
    coordinator, token = job
    browser.get(PAGE)
    assert "the token is missing" in browser.page_source
    browser.get_log("browser")
    browser.get(f"{PAGE}?token={token}")

    def segments():
        return each(browser, "figure", "node.querySelector('path')?.getAttribute('d') ?? ''")

    until(lambda: sum(path.count("L") > 20 for path in segments()) == 8)  # all but "diverged"
    keep_image(browser, "wide")
    assert browser.title == "Corf: running"
    for place in ("figcaption", "#trainers td", "#tables td"):
        assert HOSTILE in each(browser, place)
    assert {"loss", "__proto__"} <= set(each(browser, "figcaption"))
    assert "not a finite number" in each(browser, ".legend")
    assert each(browser, "img") == []
    assert not any("NaN" in path for path in segments())
    fetched = browser.execute_script("return performance.getEntriesByType('resource')")
    assert {entry["name"] for entry in fetched} == {PAGE + "status", PAGE + "history/recent"}

    browser.find_element("css selector", "option[value=whole]").click()
    browser.find_element("css selector", "svg").click()
    until(lambda: each(browser, ".legend")[0].endswith(" ago"))
    dark = [{"name": "prefers-color-scheme", "value": "dark"}]
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": dark})
    browser.set_window_size(500, 1700)
    assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")
    assert browser.get_log("browser") == []

    coordinator.terminate()
    until(lambda: browser.title == "Corf: no answer")
    keep_image(browser, "narrow")
