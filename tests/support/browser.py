"""Pages as a real browser builds them."""

import shutil
import subprocess
from html.parser import HTMLParser

import pytest

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
HOSTILE = "<img src=x onerror=alert(1)>'\"&</table></svg>"


class Page(HTMLParser):
    """The tags of a document, and the text that follows each element with an id."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.current = [], {}, None
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.current = dict(attributes).get("id", self.current)

    def handle_data(self, data):
        self.texts[self.current] = self.texts.get(self.current, "") + data


def browse(url, folder):
    """The document once the browser has loaded it."""
    if not BROWSER:
        pytest.skip("neither Chromium nor Chrome is installed")
    offline = [
        "--no-proxy-server",
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    headless = ["--headless", "--no-sandbox", "--disable-gpu", f"--user-data-dir={folder}"]
    command = [BROWSER, *headless, *offline, "--dump-dom", url]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
