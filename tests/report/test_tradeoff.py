import embedded
import numpy as np
import pytest
from scipy.special import expit

from fairscale_ray.analysis.tradeoff import Curve, tradeoff_table
from fairscale_ray.auditing.engine import Scored, audit_scores
from fairscale_ray.auditing.settings import AuditSettings
from fairscale_ray.report.section import Details, Figure
from fairscale_ray.report.study_tradeoff import tradeoff_section


@pytest.mark.parametrize(("ill_women", "first"), [(100, Figure), (3, str)])
def test_a_curve_is_drawn_only_if_its_gap_is_defined(ill_women, first):
    rows, features = embedded.draw(600, strength=0)
    surplus = rows.query("sex == 'Female' and Opacity == 1").index[ill_women:]
    rows, scores = rows.drop(surplus).reset_index(), expit(np.delete(features[:, :1], surplus, axis=0))
    rows["sex"] = rows["sex"].astype("category")
    points = [Scored(value, None, scores, np.array(0.6)) for value in ("0", "1")]
    settings = AuditSettings(resamples=100)
    audit = audit_scores(rows, ["Opacity"], ["sex"], points, settings)
    curves = [Curve("equalise", "strength", split, rows, points) for split in ("validation", "test")]
    table = tradeoff_table(curves, audit.settings.primary, settings)
    blocks = tradeoff_section(table, audit, folded=False).blocks
    assert [type(block) for block in blocks] == [first, Details]
    assert first is Figure or "equalise has no curve" in blocks[0]
