"""Retakes the manual's screenshots from a real `sandpool up`, in about a minute.

    deploy/setup.sh browser && .venv/bin/sandpool build python
    .venv/bin/python -m docs.images.screenshots [at-work flower grade-report playground]

Look at each picture afterwards: workers are named after the host.
"""

import html
import os
import re
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from playwright.sync_api import Browser, Page, expect, sync_playwright

from sandpool import Client, Limits
from tests.support.loopback import free_port, wait_until
from tests.support.manual import code_blocks

IMAGES = Path(__file__).resolve().parent
EXAMPLES = IMAGES.parents[1] / "examples"
CHROMIUM_OPTIONS = [
    "--disable-lcd-text",  # Grey antialiasing makes a smaller file.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
PATIENCE_MS = 60_000
SLOW = """\
import time
for step in (1, 2, 3):
    print("step", step)
    time.sleep(2)
"""
TERMINAL = """\
<body style="margin: 0"><pre style="margin: 0; padding: 18px 22px; background: #16191d;
color: #e6e6e6; font: 15px/1.45 'DejaVu Sans Mono', monospace">{}</pre>"""


@dataclass
class Setup:
    """A browser, and a running `sandpool up` whose folder is the working directory."""

    browser: Browser
    api_url: str
    flower_url: str

    def page(self, width: int, height: int, scale: float = 1) -> Page:
        page = self.browser.new_page(
            viewport={"width": width, "height": height},
            device_scale_factor=scale,
            http_credentials={
                "username": "sandpool",
                "password": os.environ["SANDPOOL_FLOWER_PASSWORD"],
            },
        )
        page.set_default_timeout(PATIENCE_MS)
        return page


@contextmanager
def serving(command: str, ready: str, **env: str) -> Iterator[subprocess.Popen[bytes]]:
    log = Path(f"{secrets.token_hex(4)}.log")
    with log.open("wb") as out:
        server = subprocess.Popen(command.split(), stdout=out, stderr=out, env=os.environ | env)
    try:
        wait_until(lambda: ready in log.read_text() or server.poll() is not None, command)
        if server.poll() is not None:
            raise SystemExit(log.read_text())
        yield server
    finally:
        server.send_signal(signal.SIGINT)
        server.wait(60)


def typed(command: str) -> Iterator[str]:
    """The command after a prompt, and then each line that it prints."""
    yield f"$ {command}\n"
    with subprocess.Popen(
        command,
        shell=True,
        text=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as process:
        yield from process.stdout or ()
    yield "\n"


def coloured(line: str) -> str:
    colour = {"$ ": "#8cc8ff", "sandpool: ": "#f0c674"}
    chosen = next((each for start, each in colour.items() if line.startswith(start)), "inherit")
    text = re.sub(r"  # .*", r'<span style="color: #8b949e">\g<0></span>', html.escape(line, False))
    return f'<span style="color: {chosen}">{text}</span>'


def at_work(setup: Setup) -> Page:
    """A terminal session. The program and its data are the tutorial's."""
    Path("totals.py").write_text(code_blocks("docs/tutorial.md", "python")[0])
    Path("sales.csv").write_text("north,4\nsouth,6\nnorth,5\n")
    Path("slow.py").write_text(SLOW)
    lines = [
        *typed("sandpool run totals.py --file sales.csv --out results"),
        *typed("sandpool run -c 'while True: pass' --timeout 1"),
        *typed("""sandpool run -c 'data = b"x" * 10**9' --memory-mb 64"""),
    ]
    with Client() as client:
        # The worker of `up` is kept busy, so that the job starts on the one that will be killed.
        blocker = client.submit("input()", interactive=True, limits=Limits(timeout_s=120))
        wait_until(lambda: blocker.status() == "running", "the first worker to be busy")
        with serving("sandpool worker --slots 1", " is ready") as doomed:
            for line in typed("sandpool run slow.py  # Its worker gets kill -9 after step 2."):
                lines.append(line)
                if line == "step 2\n" and doomed.poll() is None:
                    doomed.kill()
                    blocker.write("\n")
    page = setup.page(820, 100)
    page.set_content(TERMINAL.format("".join(map(coloured, lines[:-1]))))
    page.set_viewport_size({"width": 820, "height": page.evaluate("document.body.scrollHeight")})
    return page


def flower(setup: Setup) -> Page:
    with Client() as client:
        for owner, code, limits in [
            ("shop", "print(6 * 7)", Limits()),
            ("school", "while True: pass", Limits(timeout_s=1)),
            ("shop", "data = b'x' * 10**9", Limits(memory_mb=64)),
            ("school", "1 / 0", Limits()),
            ("shop", "print(sum(range(10**6)))", Limits()),
        ]:
            last = client.scoped(owner).run(code, limits=limits)
    page = setup.page(1520, 538, scale=0.8)

    def has_every_job() -> bool:
        page.goto(setup.flower_url, wait_until="networkidle")
        return "SUCCESS" in "".join(page.locator("tr", has_text=last.job_id).all_inner_texts())

    wait_until(has_every_job, "Flower to list the jobs")
    return page


def grade_report(setup: Setup) -> Page:
    course = EXAMPLES / "class"
    inputs: list[str | Path] = [
        course / "assignment",
        course / "submissions",
        "--gradebook",
        course / "gradebook.csv",
    ]
    subprocess.run(["sandpool", "grade", *inputs, "--out", "grades"], stdout=subprocess.DEVNULL)
    page = setup.page(1000, 1000, scale=0.8)
    page.goto(Path("grades/report.html").resolve().as_uri())
    return page


def guess_the_number(page: Page) -> None:
    """Play the playground's Python sample, by bisection."""
    output, low, high = page.get_by_role("log"), 1, 100
    expect(output).to_have_text(re.compile(r"Your guess: $"))
    while "Right" not in output.inner_text():
        guess = (low + high) // 2
        page.get_by_label("Input").fill(str(guess))
        page.keyboard.press("Enter")
        expect(output).to_have_text(re.compile(rf": {guess}\s+(\w+\.\s+Your guess: |Right.*\s*)$"))
        higher = output.inner_text().splitlines()[-2] == "Higher."
        low, high = (guess + 1, high) if higher else (low, guess - 1)


def playground(setup: Setup) -> Page:
    port, page = free_port(), setup.page(1100, 460)
    command = f"uvicorn --app-dir {EXAMPLES / 'playground'} app:app --port {port}"
    with serving(command, "running on", SANDPOOL_URL=setup.api_url):
        page.goto(f"http://127.0.0.1:{port}/")
        page.get_by_label("Language").select_option("python")
        page.get_by_role("button", name="Run").click()
        guess_the_number(page)
        expect(page.get_by_role("link", name="guesses.txt")).to_be_visible()
    return page


PICTURES = {
    "at-work": at_work,
    "flower": flower,
    "grade-report": grade_report,
    "playground": playground,
}


def main(names: list[str]) -> None:
    expect.set_options(timeout=PATIENCE_MS)
    for name in [name for name in os.environ if name.startswith("SANDPOOL_")]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        os.chdir(folder)
        os.environ.update(
            PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            SANDPOOL_HOME=folder,
            SANDPOOL_FLOWER_PASSWORD=secrets.token_hex(),
        )
        api, dashboard = free_port(), free_port()
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=CHROMIUM_OPTIONS
        )
        setup = Setup(browser, f"http://127.0.0.1:{api}", f"http://127.0.0.1:{dashboard}/tasks")
        with serving(f"sandpool up --slots 1 --port {api} --flower-port {dashboard}", "is up"):
            for name in names:
                path = IMAGES / f"{name}.png"
                PICTURES[name](setup).screenshot(path=path)
                print(f"{path.name}: {path.stat().st_size // 1000} kB")


if __name__ == "__main__":
    main(sys.argv[1:] or list(PICTURES))
