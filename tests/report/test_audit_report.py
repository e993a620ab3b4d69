import html
import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scored_cohorts import audited, one, read_report, scored_table

from fairscale_ray.auditing.engine import Scored, audit_scores
from fairscale_ray.auditing.settings import AuditSettings
from fairscale_ray.common.storage import Location
from fairscale_ray.report.audit import audit_sections
from fairscale_ray.report.export import write_tables
from fairscale_ray.report.page import write_report


def test_the_page_opens_with_the_findings_and_names_no_patient(tmp_path):
    table = scored_table(1500, female_shift=1)
    table["blunt"] = expit(table["signal"] - (table["sex"] == "Male") * (0.7 + 0.7 * table["ill"]))
    gap = one(
        audited(table, score=["score", "blunt"], margin=0.1, out=tmp_path).gaps, method="score", metric="tpr"
    )
    words, figures = read_report(tmp_path)
    opening = words.partition("Methods compared")[0]
    assert (
        "images). Worse overall With blunt in place of score" in opening and "Gaps: fail For score" in opening
    )
    assert (
        f"finds {gap.worst:.0%} of true ill cases in the Female group and {gap.best:.0%} in the Male"
        in opening
    )
    assert "Levelling down: with blunt, the TPR gap by sex" in opening
    assert "blunt costs AUROC in the Male group" in opening
    assert "blunt costs calibration in the Male group" in opening
    assert "MRN" not in words + figures
    headers = [(tmp_path / f"{name}.csv").read_text() for name in ("metrics", "gaps", "comparisons")]
    assert headers[0].startswith("method,seed,split,label,attribute,group,metric,estimate,low,high,images,")
    assert headers[1].startswith("method,seed,split,label,attribute,metric,gap,low,high,noise_floor,verdict,")
    assert headers[2].startswith(
        "method,reference,split,label,attribute,group,metric,change,low,high,finding,"
    )


def test_cells_under_ten_patients_are_hidden_in_the_page_and_the_latex(tmp_path):
    table = scored_table()
    table.loc[:13, "sex"] = "Rare"
    audited(table, out=tmp_path)
    words, _ = read_report(tmp_path)
    assert "Rare <10 hidden <10 hidden" in words
    assert "Rare – too few – too few" in words
    assert not re.search(r"Rare [\d−]", words)
    assert (
        r"Rare & \cell -- \range{too few} & \cell -- \range{too few}"
        in (tmp_path / "metrics.tex").read_text()
    )


def test_users_text_stays_text_in_every_output(tmp_path):
    odd = r"=<b>$\x$&_{"
    table = scored_table().replace({"sex": {"Male": odd}}).rename(columns={"ill": "{0} $a^$", "score": odd})
    audited(table, label="{0} $a^$", score=odd, out=tmp_path)
    words, figures = read_report(tmp_path)
    assert "<b>" not in (tmp_path / "report.html").read_text() + figures
    assert odd in words
    assert html.escape(odd) in figures
    assert f"'{odd}" in set(pd.read_csv(tmp_path / "metrics.csv")["group"])
    assert r"=\textless{}b\textgreater{}\$\textbackslash{}x\$\&\_\{" in (tmp_path / "metrics.tex").read_text()


SPARSE = {
    "eleven rows": lambda table: table.head(11),
    "one row": lambda table: table.head(1),
    "one group": lambda table: table.assign(sex="Female"),
    "no groups": lambda table: table.assign(sex=None),
    "no positives": lambda table: table.assign(ill=0),
    "no labels": lambda table: table.assign(ill=np.nan, well=np.nan),
    "no scores": lambda table: table.assign(score=np.nan),
}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("case", SPARSE)
def test_a_sparse_cohort_is_inconclusive_and_every_blank_has_a_reason(tmp_path, case):
    table = scored_table(100)
    table = SPARSE[case](table.assign(well=1 - table["ill"]))
    models = [
        Scored(
            method,
            seed,
            np.column_stack([table["score"] ** (seed + 1), 1 - table["score"]]),
            np.array(thresholds),
        )
        for method, thresholds in (("a", [0.5, 0.5]), ("b", [np.nan, 0.4]))
        for seed in range(2)
    ]
    settings = AuditSettings(margin=0.1, resamples=100, adjust_for=("age",))
    result = audit_scores(table, ["ill", "well"], ["sex"], models, settings)
    for frame, value in ((result.metrics, "estimate"), (result.gaps, "gap"), (result.comparisons, "low")):
        assert (frame.loc[frame[value].isna(), "note"].str.len() > 0).all()
    write_tables([result], Location.of(tmp_path))
    write_report(Location.of(tmp_path / "report.html"), case, audit_sections([result]))
    words, _ = read_report(tmp_path)
    assert "Inconclusive For" in words and result.verdict == "inconclusive"
    assert not re.search(r"\b(nan|None)\b", words)
