"""Chromium and Firefox, headless, showing a report's page."""

import os
import shutil
from pathlib import Path

import pytest

GECKODRIVER = Path(__file__).parents[2] / ".cache" / "geckodriver" / "bin"


def _program(*names):
    path = os.pathsep.join([os.environ["PATH"], str(GECKODRIVER)])
    if found := next(filter(None, (shutil.which(name, path=path) for name in names)), None):
        return found
    pytest.skip(f"{names[0]} is not on PATH; .ci/setup.d/browser.sh installs it")


def _chromium(webdriver, dark):
    options = webdriver.ChromeOptions()
    options.binary_location, options.enable_bidi = _program("chromium"), True
    flags = ["headless", "disable-gpu", "disable-quic", "disable-component-update", "hide-scrollbars"]
    flags += ["disable-back-forward-cache", f"blink-settings=preferredColorScheme={int(not dark)}"]
    flags += ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    for flag in flags:
        options.add_argument(f"--{flag}")
    return webdriver.Chrome(options, webdriver.ChromeService(_program("chromedriver")))


def _firefox(webdriver, dark):
    options = webdriver.FirefoxOptions()
    options.binary_location, options.enable_bidi = _program("firefox-esr", "firefox"), True
    options.add_argument("--headless")
    options.set_preference("browser.sessionhistory.max_total_viewers", 0)
    options.set_preference("layout.css.prefers-color-scheme.content-override", int(not dark))
    return webdriver.Firefox(options, webdriver.FirefoxService(_program("geckodriver")))


class Browser:
    """Keeps no page alive behind Back, so that going back loads it again and restores its controls."""

    def __init__(self, name, *, dark=False):
        webdriver = pytest.importorskip("selenium.webdriver")
        self.driver = {"chromium": _chromium, "firefox": _firefox}[name](webdriver, dark)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.driver.quit()

    def open(self, path, width=1280):
        self.driver.get(Path(path).resolve().as_uri())
        self.resize(width)

    def resize(self, width, height=900):
        """Sets the viewport, which can be narrower than a window."""
        viewport = {"width": width, "height": height}
        self.driver.browsing_context.set_viewport(self.driver.current_window_handle, viewport)

    def run(self, script):
        return self.driver.execute_script(
            f"const all = (query) => [...document.querySelectorAll(query)]; {script}"
        )

    def texts(self, query):
        return self.run(f"return all({query!r}).map((node) => node.textContent)")

    def choose(self, menu, position):
        self.driver.find_element("css selector", f"{menu} option:nth-child({position + 1})").click()
