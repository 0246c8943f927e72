import shutil
import subprocess

import pytest

OVERFLOWING_ELEMENTS = """() => {
    document.querySelectorAll("details").forEach(element => element.open = true);
    return [...document.querySelectorAll("body, table, img, figcaption, td")]
        .filter(element => element.getBoundingClientRect().right > innerWidth
            || element.scrollWidth > element.clientWidth + 1)
        .map(element => element.outerHTML.slice(0, 200));
}"""


@pytest.fixture
def open_file(browser):
    """A function that opens a page offline. Requesting any other file is a failure."""
    context, urls = browser.new_context(offline=True), []
    context.set_default_timeout(120_000)

    def open_file(path, width=1280, height=720):
        page = context.new_page()
        page.on("request", lambda request: request.url == path.as_uri() or urls.append(request.url))
        page.set_viewport_size({"width": width, "height": height})
        page.goto(path.as_uri())
        return page

    yield open_file
    context.close()
    assert not [url for url in urls if not url.startswith("data:")]


@pytest.fixture
def list_overflowing_elements():
    """A function that opens every disclosure, and lists what exceeds the viewport or its box."""
    return lambda page: page.evaluate(OVERFLOWING_ELEMENTS)


@pytest.fixture
def read_pdf_pages(skip_unless_ci):
    """A function that returns the text of each page of a PDF, given as bytes."""
    if not shutil.which("pdftotext"):
        skip_unless_ci("needs pdftotext on PATH")

    def read_pdf_pages(content):
        command = ["pdftotext", "-layout", "-", "-"]
        output = subprocess.run(command, input=content, capture_output=True, check=True).stdout
        return output.decode().split("\f")[:-1]

    return read_pdf_pages
