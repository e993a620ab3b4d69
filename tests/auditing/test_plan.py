import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, ndtri
from scipy.stats import norm
from scored_cohorts import audited, scored_table

from fairscale_ray import plan
from fairscale_ray.common.errors import InputError

USUAL = {"shares": [0.6, 0.2, 0.12, 0.08], "prevalence": 0.3, "tpr": 0.8, "margin": 0.1}
PILOT = {
    "label": "ill",
    "score": "score",
    "group": "race",
    "patient": "patient",
    "threshold": 0.5,
    "margin": 0.1,
}


def test_two_groups_agree_with_the_textbook_formula_for_equivalence():
    """Chow, Shao and Wang: (z(α) + z(β/2))² 2p(1 − p) / margin² cases in each group."""
    cases = (norm.isf(0.05) + norm.isf(0.1)) ** 2 * 2 * 0.8 * 0.2 / 0.05**2
    found = plan(shares="50,50", prevalence=0.25, tpr=0.8, margin=0.05, verdict_metric="tpr")
    assert found.patients == pytest.approx(2 * cases / 0.25, rel=0.05)
    assert found.low < found.patients < found.high


def test_real_audits_of_the_planned_size_mostly_pass():
    count, verdicts = plan(**USUAL | {"margin": 0.2}).patients, []
    for random in map(np.random.default_rng, range(100)):
        ill = random.random(count) < 0.3
        table = pd.DataFrame({"ill": ill, "patient": range(count)})
        table["sex"] = random.choice(list("ABCD"), count, p=USUAL["shares"])
        table["score"] = expit(ndtri(np.where(ill, 0.8, 0.2)) + random.normal(size=count))
        verdicts.append(audited(table, margin=0.2, resamples=100).verdict)
    assert 70 <= verdicts.count("pass") <= 92


@pytest.mark.parametrize(
    "harder",
    [
        {"margin": 0.07},
        {"prevalence": 0.15},
        {"power": 0.9},
        {"gap": 0.05},
        {"shares": [0.6, 0.2, 0.17, 0.03]},
    ],
)
def test_a_harder_question_needs_more_patients(harder):
    assert plan(**USUAL | harder).patients > 1.15 * plan(**USUAL).patients


def test_pilots_of_one_model_agree_and_their_ranges_hold_the_answer():
    stated = plan(scored_table(20_000), **PILOT).patients
    pilots = [plan(scored_table(400, seed), **PILOT) for seed in range(8)]
    assert all(stated / 1.6 < each.patients < stated * 1.6 for each in pilots)
    assert sum(each.low <= stated <= each.high for each in pilots) >= 7


def test_copies_of_a_patients_image_add_nothing():
    table = scored_table(2000).drop_duplicates("patient")
    copied = table.loc[table.index.repeat(3)].assign(image=np.arange(3 * len(table)))
    assert plan(copied, **PILOT).patients == pytest.approx(plan(table, **PILOT).patients, rel=0.05)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"shares": [0.6, 0.2]}, "add up to 0.8"),
        ({"shares": "a,b"}, "--shares takes"),
        ({"prevalence": 30}, "between 0 and 1"),
        ({"margin": None}, "needs --margin"),
        ({"gap": 0.1}, "No number of patients"),
        ({"floor": "tpr=0.8"}, "No number of patients"),
        ({"pilot": scored_table(50)}, "not both"),
    ],
)
def test_what_cannot_be_planned_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        plan(**USUAL | change)
