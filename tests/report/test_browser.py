import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from scipy.special import expit
from scored_cohorts import audited, scored_table

from fairscale_ray.auditing.engine import Scored, audit_scores
from fairscale_ray.auditing.settings import AuditSettings
from fairscale_ray.common.groups import assign_groups
from fairscale_ray.common.storage import Location
from fairscale_ray.report.audit import audit_sections
from fairscale_ray.report.page import write_report

CHROMIUM, FIREFOX = shutil.which("chromium"), shutil.which("firefox-esr")
LABELS = ["No Finding", "Enlarged Cardiomediastinum", *(f"Finding {number}" for number in range(12))]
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
    table[LABELS] = random.random((len(table), 14)) < np.linspace(0.4, 0.03, 14)
    table["age"] = assign_groups(table, "age")
    signal = 1.5 * table[LABELS].to_numpy() - 1 + random.normal(size=(len(table), 14))
    female = (table[["sex"]] == "Female").to_numpy()
    models = [
        Scored(f"augment+method-{index}", 0, expit(signal - female * (1 - index / 11)), np.array(0.4))
        for index in range(12)
    ]
    settings = AuditSettings(margin=0.1, resamples=100, adjust_for=("age",))
    return audit_scores(table, LABELS, ["sex", "age", "race"], models, settings, split)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture(scope="module")
def vendor(tmp_path_factory):
    """An audit of 14 findings by 6 attributes, and the table that it is of."""
    table, random, out = scored_table(3000), np.random.default_rng(0), tmp_path_factory.mktemp("vendor")
    for name, groups in {"site": 10, "view": 2, "insurance": 3}.items():
        table[name] = [f"{name} {number}" for number in random.integers(groups, size=3000).repeat(2)]
    table[LABELS] = random.random((len(table), 14)) < 0.3
    signal = 2 * table[LABELS].to_numpy() - 1 + random.normal(size=(len(table), 14))
    table[[f"p_{label}" for label in LABELS]] = expit(signal - 0.8 * (table[["race"]] == "Black").to_numpy())
    groups = ["sex", "age", "race", "site", "view", "insurance"]
    audited(table, label=LABELS, score="p_*", group=groups, margin=0.1, resamples=100, out=out)
    return out / "report.html", table


def sensitivity(table, label, site):
    return f"{(table[table[label] & (table['site'] == site)][f'p_{label}'] >= 0.5).mean():.0%}"


def test_a_large_study_is_readable_offline_on_screen_and_on_paper(tmp_path, browser):
    report = tmp_path / "report.html"
    write_report(
        Location.of(report),
        "Study",
        audit_sections([large_audit(1000, "test"), large_audit(200, "elsewhere")]),
    )
    page = browser.new_page(viewport={"width": 1100, "height": 800})
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(report.as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [report.as_uri()]
    assert complaints == []
    assert page.locator(".callout").first.bounding_box()["y"] < 400
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0 && image.alt)")
    assert page.evaluate("[...document.links].every(link => document.querySelector(link.hash))")

    own, external = page.locator(".lookup").all()
    own.get_by_label("augment+method-3", exact=True).check()
    assert external.locator("input[value='11']:checked").count() == 1

    page.emulate_media(media="print")
    page.set_viewport_size({"width": 688, "height": 1000})  # A4, less its margins
    assert page.evaluate(OVERFLOWING) == []

    page.emulate_media(media="screen")
    page.set_viewport_size({"width": 1100, "height": 800})
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert page.evaluate(CLIPPED_TEXT) == []
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_a_groups_sensitivity_is_two_choices_away_by_keyboard_on_a_phone(vendor, browser):
    report, table = vendor
    page = browser.new_page(viewport={"width": 390, "height": 500})
    page.goto(report.as_uri())
    assert (
        page.evaluate("Math.min(...[...document.images].map(i => i.width / i.getAttribute('width') || 1))")
        > 0.79
    )
    page.get_by_label("Finding 4", exact=True).check()
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Tab")  # to the attribute at fault, race
    page.keyboard.press("ArrowDown")
    rates = page.locator(".lookup table").first
    lines = rates.locator("tbody tr:visible").all_inner_texts()
    assert len(lines) == 11 and lines[-1].split()[:3] == [
        "site",
        "9",
        sensitivity(table, "Finding 5", "site 9"),
    ]
    rates.locator("tbody tr:visible").last.scroll_into_view_if_needed()
    expect(rates.get_by_role("columnheader", name="Sensitivity")).to_be_in_viewport()


def test_it_prints_as_one_page_and_a_short_appendix(vendor, browser):
    page = browser.new_page()
    page.goto(vendor[0].as_uri())

    def pages():
        return len(re.findall(rb"/Type /Page\b", page.pdf(format="A4")))

    assert pages() <= 12
    page.evaluate("document.querySelectorAll('section:not(.summary), footer').forEach(each => each.remove())")
    assert pages() == 1


def test_the_links_work_in_a_sandboxed_frame_as_in_mlflow(vendor, browser):
    page = browser.new_page()
    page.set_content("<iframe sandbox='allow-scripts' width=900 height=600></iframe>")
    load = "html => document.querySelector('iframe').src = URL.createObjectURL(new Blob([html], {type: 'text/html'}))"
    page.evaluate(load, vendor[0].read_text())
    page.frame_locator("iframe").get_by_role("link", name="Every group").click()
    expect(page.frame_locator("iframe").get_by_role("heading", name="Every group")).to_be_in_viewport()


@pytest.mark.skipif(not FIREFOX, reason="needs Firefox on PATH")
def test_firefox_shows_the_chosen_rows(vendor, tmp_path):
    """Playwright drives only its own build of Firefox, so a script in a copy of the page does the clicking."""
    report, table = vendor
    script = """<script>
    for (const name of ["Finding 5", "site"])
        [...document.querySelectorAll("label")].find(label => label.textContent == name).click();
    const rows = [...document.querySelector(".lookup tbody").rows].filter(row => row.checkVisibility());
    dump("ROWS " + JSON.stringify(rows.map(row => row.innerText)) + "\\n");
    </script>"""
    page = re.sub(r"<meta http-equiv[^>]*>", "", report.read_text())
    (tmp_path / "page.html").write_text(page.replace("</body>", f"{script}</body>"))
    # Whatever Firefox would fetch for itself goes to a closed port on this machine.
    settings = {
        "browser.dom.window.dump.enabled": True,
        "network.proxy.type": 1,
        "network.proxy.socks": "127.0.0.1",
        "network.proxy.socks_port": 9,
        "network.proxy.socks5_remote_dns": True,
        "network.proxy.failover_direct": False,
        "network.proxy.allow_bypass": False,
        "network.dns.disabled": True,
    }
    (tmp_path / "user.js").write_text(
        "".join(f'user_pref("{key}", {json.dumps(value)});\n' for key, value in settings.items())
    )
    command = [
        FIREFOX,
        "--profile",
        tmp_path,
        "--screenshot",
        tmp_path / "page.png",
        (tmp_path / "page.html").as_uri(),
    ]
    said = subprocess.run(
        command, capture_output=True, text=True, timeout=120, env=os.environ | {"HOME": str(tmp_path)}
    )
    lines = json.loads(re.search(r"ROWS (.*)", said.stdout)[1])
    assert len(lines) == 11 and lines[-1].split()[:3] == [
        "site",
        "9",
        sensitivity(table, "Finding 5", "site 9"),
    ]
