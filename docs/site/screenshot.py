"""Retakes docs/images/dashboard.png: `python -m docs.site.screenshot`, with Chromium installed.

It serves the config and the logs of the guide "Monitor a service", and opens one airline.
"""

import shutil
import subprocess
import sys
import tempfile
from contextlib import chdir
from io import BytesIO
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

from streambayes.datasets import path_of
from tests.manual.blocks import BLOCK

DOCS = Path(__file__).resolve().parents[1]
STREAMBAYES = [sys.executable, "-m", "streambayes"]


def write_inputs() -> None:
    """Write the guide's logs, and its config without the webhook, to the current folder."""
    blocks = BLOCK.findall((DOCS / "guides/monitor.md").read_text())
    Path("flights.csv.zip").symlink_to(path_of("flights.csv.zip"))
    exec(next(text for language, _, text in blocks if language == "python"), {})
    config = next(text for _, title, text in blocks if title == "monitor.toml")
    Path("monitor.toml").write_text(config.replace("\nwebhook", "\n# webhook"))


def photograph(listening: str, dashboard: str) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1200, "height": 900}, timezone_id="UTC")
        page.goto(f"{dashboard}?sort=mean:desc")
        for log, rate in (("past.jsonl", "500"), ("storm.jsonl", "50")):
            subprocess.run([*STREAMBAYES, "send", log, listening, "--rate", rate], check=True)
        page.locator("#keys tbody th", has_text="EV").click()
        page.wait_for_timeout(5000)
        picture = Image.open(BytesIO(page.screenshot()))
    # A palette makes the file far smaller.
    picture.quantize(method=Image.Quantize.FASTOCTREE).save(DOCS / "images/dashboard.png")


def main() -> None:
    write_inputs()
    serve = [*STREAMBAYES, "serve", "--config", "monitor.toml", "--state", "state"]
    serve += ["--listen", "tcp://:0", "--http", "0"]
    with subprocess.Popen(serve, stderr=subprocess.PIPE, text=True) as server:
        try:
            _, listening, dashboard = (server.stderr.readline().split()[-1] for _ in range(3))
            photograph(listening, dashboard)
        finally:
            server.terminate()
            server.communicate()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        main()
