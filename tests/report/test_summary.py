import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scored_cohorts import audited, read_report, scored_table

import fairscale_ray
from fairscale_ray import InputError
from fairscale_ray.report.problems import beyond_noise, checks, problems

LABELS = ["Effusion", "Mass", "Nodule"]


def findings_table(patients=5000, seed=0, shift=1.2):
    """The model misses masses in Asian patients."""
    table, random = scored_table(patients, seed), np.random.default_rng(seed)
    for label in LABELS:
        table[label] = (random.random(len(table)) < 0.35).astype(int)
        missed = shift * (label == "Mass") * (table["race"] == "Asian") * table[label]
        table[f"p_{label}"] = expit(2 * table[label] - 1 + random.normal(size=len(table)) - missed)
    return table


def audit(table, **options):
    return audited(
        table, **{"label": LABELS, "score": "p_*", "group": ["sex", "race"], "margin": 0.1} | options
    )


def first_page(folder):
    return read_report(folder)[0].partition("Look up a group")[0]


def test_the_first_page_names_the_fault_and_its_figures_are_the_tables(tmp_path):
    table = findings_table()
    result, page = audit(table, out=tmp_path), first_page(tmp_path)
    assert (
        "Fail For the model, a gap is larger than the margin of 0.1, beyond what chance explains, for Mass (by race)."
        in page
    )
    called = table["p_Mass"] >= 0.5
    found = called[table["Mass"] == 1].groupby(table["race"]).mean()
    overall = f"{called[table['Mass'] == 1].mean():.0%} {1 - called[table['Mass'] == 0].mean():.0%}"
    asians = table.query("race == 'Asian'")["patient"].nunique()
    assert (
        f"Mass fail {overall} race: Asian {asians} sensitivity {found['Asian']:.0%} {found['White']:.0%} in White"
        in page
    )
    assert "Effusion pass pass Mass pass fail" in page and "Start with Mass by race" in page
    assert page.count("No clear gap") == 2 and "seed" not in read_report(tmp_path)[0]
    assert "Mass: sensitivity by race" in (tmp_path / "figures/summary.svg").read_text()
    figures = fairscale_ray.figures(result)
    assert set(figures) == {file.stem for file in (tmp_path / "figures").glob("*.svg")}
    drawn = figures["summary"].axes[0].lines[0].get_xdata()
    assert sorted(drawn) == pytest.approx(sorted(found))


def test_a_pass_is_not_undercut_and_a_coin_is_called_one(tmp_path):
    table = findings_table(shift=0)
    audit(table, out=tmp_path)
    words = read_report(tmp_path)[0]
    assert "Pass For the model" in words and "This covers every group by sex and race." in words
    assert not re.search("does not prove|inconclusive|Start with", words)
    audit(table.assign(p_Nodule=np.random.default_rng(5).random(len(table))), out=tmp_path)
    page = first_page(tmp_path)
    assert (
        "Nodule inconclusive not shown to beat chance" in page
        and "Do not rely on the model for Nodule" in page
    )


@pytest.mark.parametrize("seed", range(12))
def test_no_cell_of_the_grid_says_more_than_the_verdict(seed):
    result = audit(findings_table(1500, seed, shift=0.05 * seed), resamples=100, floor="tpr=0.6")
    cells = set(checks(result, "model")["verdict"])
    assert result.verdict == next(each for each in ("fail", "inconclusive", "pass") if each in cells)


def test_a_fair_model_seldom_has_a_finding_however_many_gaps_are_measured():
    results = [
        audit(findings_table(500, seed, shift=0), group=["sex", "race", "age"], resamples=100)
        for seed in range(20)
    ]
    assert sum(len(beyond_noise(problems(result, "model"))) > 0 for result in results) <= 2


def test_gains_and_losses_are_marked_unless_they_are_tiny(tmp_path):
    table = scored_table(4000, female_shift=1.2)
    table["lifted"] = expit(table["signal"] + 1.2 * (table["sex"] == "Female") - 0.005)
    result = audited(table, score=["score", "lifted"], out=tmp_path)
    women = table.query("sex == 'Female'")
    rates = (women[["score", "lifted"]] >= 0.5).groupby(women["ill"]).mean().map("{:.0%}".format)
    assert "sex: Female {} → {} better {} → {} worse".format(*rates.loc[1], *rates.loc[0]) in first_page(
        tmp_path
    )
    tiny = "group == 'Male' and metric == 'calibration_in_the_large'"
    assert result.comparisons.query(tiny)["change"].abs().item() < 0.002
    assert result.shared.comparisons.query(tiny)["effect"].isna().all()


def test_a_missed_floor_is_the_main_problem_where_no_gap_is(tmp_path):
    audit(findings_table(shift=0), floor="tpr=0.95", out=tmp_path)
    page = first_page(tmp_path)
    assert "Mass fail floor" in page and "The dotted line is the floor" in page


def test_no_group_is_left_out_of_a_plot(tmp_path):
    table = findings_table(3000)
    table["site"] = "Site " + (table.index // 2 % 11 + 10).astype(str)
    audit(table, group="site", out=tmp_path)
    for stem in ("performance-by-group-every-finding", "roc-and-calibration-every-finding"):
        drawn = "".join(file.read_text() for file in (tmp_path / "figures").glob(f"{stem}*.svg"))
        assert set(re.findall(r"Site \d+", drawn)) == set(table["site"])


def test_figures_replace_only_their_own(tmp_path):
    table, folder = scored_table(), tmp_path / "figures"
    audited(table.assign(other=table["score"] ** 2), score=["score", "other"], out=tmp_path)
    assert (folder / "methods-compared.pdf").read_bytes().startswith(b"%PDF")
    (folder / "mine.svg").write_text("mine")
    shutil.rmtree(folder / ".fairscale-ray")  # as in a copy without hidden files
    audited(table, out=tmp_path)
    assert not [*tmp_path.rglob("methods*.[pst]??")] and (folder / "mine.svg").read_text() == "mine"
    (folder / "summary.svg").write_text("retouched")
    before = (tmp_path / "metrics.csv").read_text()
    with pytest.raises(InputError, match=r"summary\.svg"):
        audited(table[:600], out=tmp_path)
    assert (tmp_path / "metrics.csv").read_text() == before
    assert (folder / "summary.svg").read_text() == "retouched"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex on PATH")
def test_the_latex_tables_compile_within_the_page(tmp_path):
    table = scored_table().replace({"sex": {"Male": r"[a]_50% & ≥\x #é"}})
    table = pd.concat([table, table[:4].assign(sex="Rare", patient="few")]).assign(
        other=lambda rows: rows["score"] ** 2
    )
    audited(table, score=["score", "other"], margin=0.1, out=tmp_path)
    names = ("methods", "metrics", "gaps", "comparisons")
    assert (
        "TPR gap" in (tmp_path / "gaps.tex").read_text()
        and "approx" in (tmp_path / "metrics.tex").read_text()
    )
    inputs = "".join(rf"\input{{{name}}}" for name in names)
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs,longtable}}\begin{{document}}{inputs}\end{{document}}"
    )
    log = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, capture_output=True, stdin=subprocess.DEVNULL
    )
    assert log.returncode == 0 and b"Overfull" not in log.stdout, log.stdout.decode(errors="replace")
