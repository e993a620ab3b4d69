import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA

from fairscale_ray.analysis import composition
from fairscale_ray.analysis.class_images import summarise
from fairscale_ray.cohort.manifest import Cohort
from fairscale_ray.cohort.phantom import PhantomSettings, phantom_table


def cohort_of(rows, labels=("Opacity",)):
    return Cohort(rows, labels, ("sex",), pd.DataFrame()), rows["split"].to_numpy()


def test_prevalence_and_ages_agree_with_pandas():
    rows = phantom_table(PhantomSettings(train=200, validation=20, test=80))
    rows = rows.assign(Opacity=rows["Opacity"].mask(rows.index % 9 == 0), age_years=rows["age"])
    rows.loc[::11, "sex"] = None
    table = composition.prevalence(*cohort_of(rows)).set_index(["split", "group"])
    for key, part in rows.fillna({"sex": "missing"}).dropna(subset="Opacity").groupby(["split", "sex"]):
        expected = [len(part), part["patient"].nunique(), part.query("Opacity == 1")["patient"].nunique()]
        assert list(table.loc[key, ["images", "patients", "positive_patients"]]) == expected
        assert table.loc[key, "prevalence"] == pytest.approx(part["Opacity"].mean())
    medians = composition.age_by_label(*cohort_of(rows)).set_index("value")["median"]
    assert medians.to_dict() == rows.groupby("Opacity")["age"].median().to_dict()


def test_label_bias_gives_the_tables_of_kwasniewska_and_szankin_from_training_rows_alone():
    cells = [581, 100, 46, 119, 500]
    rows = pd.DataFrame(
        {
            "sex": np.repeat(["Male", "Male", "Female", "Female", "Female"], cells),
            "No Finding": np.repeat([1.0, 0, 1, 0, 1], cells),
            "split": np.repeat(["train"] * 4 + ["test"], cells),
        }
    )
    female = composition.label_bias(*cohort_of(rows, ("No Finding",))).set_index("group").loc["Female"]
    published = {"parity_difference": -0.574369, "disparate_impact": 0.326772, "ft_positive": 2.658418}
    published |= {"ft_negative": 0.358931, "parity_difference_after_ft": 0, "disparate_impact_after_ft": 1}
    assert female[list(published)].to_dict() == pytest.approx(published, abs=1e-6)


@pytest.mark.parametrize(
    ("tested", "margin", "problem"),
    [(20, None, "no verdict"), (200, 0.1, "unlikely to pass"), (2000, 0.1, None)],
)
def test_small_groups_are_foreseen(tested, margin, problem):
    rows = phantom_table(PhantomSettings(train=10, validation=10, test=tested))
    problems = composition.small_groups(composition.prevalence(*cohort_of(rows)), margin)["problem"]
    assert [problem in text for text in problems] == [True, True] * bool(problem)


def test_eigen_images_are_scikit_learns_components():
    random = np.random.default_rng(0)
    patterns = random.normal(size=(6, 12, 10)) * np.arange(3, 9)[:, None, None]
    images = (128 + np.tensordot(random.normal(size=(60, 6)), patterns, 1)).clip(0, 255).astype(np.uint8)
    found = summarise("class", images, images[:9], 0.6)
    flat = images.reshape(60, -1).astype(float)
    oracle = PCA(0.6).fit((flat - flat.mean(1, keepdims=True)) / flat.std(1, keepdims=True))
    assert found.components_needed == oracle.n_components_
    assert found.explained == pytest.approx(oracle.explained_variance_ratio_, abs=1e-4)
    assert np.abs((found.eigen_images.reshape(-1, 120) * oracle.components_).sum(1)) == pytest.approx(
        1, abs=1e-3
    )
    assert found.difference is None  # nine images are too few to show
    assert len(summarise("class", images[:19], images, 1).eigen_images) == 1
