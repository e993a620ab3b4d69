import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from scipy.special import expit
from scored_cohorts import scored_table

from fairscale_ray.auditing.engine import Scored, audit_scores
from fairscale_ray.auditing.settings import AuditSettings
from fairscale_ray.common.groups import assign_groups
from fairscale_ray.common.storage import Location
from fairscale_ray.report.audit import audit_sections
from fairscale_ray.report.page import write_report

CHROMIUM = shutil.which("chromium")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")]

OVERFLOWING = """[document.documentElement, ...document.querySelectorAll('.table')]
    .filter(box => box.scrollWidth > box.clientWidth + 1).map(box => box.innerText.slice(0, 200))"""
CLIPPED_TEXT = """[...document.images].flatMap(image => {
    const holder = document.body.appendChild(document.createElement('div'));
    holder.innerHTML = new TextDecoder().decode(Uint8Array.from(atob(image.src.split(',')[1]), c => c.charCodeAt(0)));
    const frame = holder.querySelector('svg').getBoundingClientRect();
    const clipped = [...holder.querySelectorAll('text')].filter(text => {
        const box = text.getBoundingClientRect();
        return box.left < frame.left || box.right > frame.right || box.top < frame.top || box.bottom > frame.bottom;
    });
    holder.remove();
    return clipped.map(text => text.textContent);
})"""


def large_audit(patients, split):
    table, random = scored_table(patients), np.random.default_rng(0)
    labels = ["No Finding", "Enlarged Cardiomediastinum", *(f"Finding {number}" for number in range(12))]
    table[labels] = random.random((len(table), 14)) < np.linspace(0.4, 0.03, 14)
    table["age"] = assign_groups(table, "age")
    signal = 1.5 * table[labels].to_numpy() - 1 + random.normal(size=(len(table), 14))
    female = (table[["sex"]] == "Female").to_numpy()
    models = [
        Scored(f"augment+method-{index}", 0, expit(signal - female * (1 - index / 11)), np.array(0.4))
        for index in range(12)
    ]
    settings = AuditSettings(margin=0.1, resamples=100, adjust_for=("age",))
    return audit_scores(table, labels, ["sex", "age", "race"], models, settings, split)


def test_a_large_study_is_readable_offline_on_screen_and_on_paper(tmp_path):
    report = tmp_path / "report.html"
    write_report(
        Location.of(report),
        "Study",
        audit_sections([large_audit(1000, "test"), large_audit(200, "elsewhere")]),
    )
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page(
            viewport={"width": 1100, "height": 800}
        )
        requests, complaints = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(report.as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [report.as_uri()]
        assert complaints == []
        assert page.locator(".callout").first.bounding_box()["y"] < 400
        assert page.locator("section").first.bounding_box()["height"] < 1600
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0 && image.alt)")
        assert page.evaluate("[...document.links].every(link => document.querySelector(link.hash))")

        folded = page.locator("details table").first
        assert not folded.is_visible()
        page.emulate_media(media="print")
        page.set_viewport_size({"width": 688, "height": 1000})  # A4, less its margins
        assert folded.evaluate("table => table.checkVisibility()")
        assert page.evaluate(OVERFLOWING) == []

        page.emulate_media(media="screen")
        page.set_viewport_size({"width": 1100, "height": 800})
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        assert page.evaluate(OVERFLOWING) == []
        assert page.evaluate(CLIPPED_TEXT) == []
        page.set_viewport_size({"width": 390, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
