"""Do labels depend on demographics? Wang et al.'s experiment A, with the patient as the unit."""

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.stats.multitest import multipletests

from fairscale_ray.analysis.shuffles import shuffled_statistics
from fairscale_ray.cohort.manifest import THINNED, Cohort
from fairscale_ray.study.inspecting import InspectSettings

LEAST_EXPECTED = 5  # Cochran's rule, applied to the effective counts


def dependence_tests(cohort: Cohort, split: np.ndarray, settings: InspectSettings) -> pd.DataFrame:
    """A row per label and attribute. Each `*_adjusted` column is Holm-corrected over all rows.

    `dependent` is the permutation test's finding. `dependent_in_training` is chi-square's on the training
    split alone, which is where a network would learn a shortcut.
    """
    rows, tables = cohort.rows, []
    patients = pd.factorize(rows["patient"])[0]
    labels = rows[list(cohort.labels)].to_numpy(float)
    pooled, train, test = split != THINNED, split == "train", split == "test"
    for attribute in cohort.attributes:
        groups = pd.factorize(rows[attribute], sort=True)[0]
        everywhere, in_training = (
            np.array([chi_square(groups[part], label[part], patients[part]) for label in labels.T])
            for part in (pooled, train)
        )
        scores = fitted_scores(groups[train], labels[train], groups.max() + 1)
        auroc, p = permutation_test(
            scores, groups[test], labels[test], patients[test], settings.shuffles, settings.seed
        )
        tables.append(
            pd.DataFrame(
                {
                    "label": cohort.labels,
                    "attribute": attribute,
                    "chi_square": everywhere[:, 0],
                    "chi_square_p_by_image": everywhere[:, 1],
                    "chi_square_p": everywhere[:, 2],
                    "training_p": in_training[:, 2],
                    "auroc": auroc,
                    "permutation_p": p,
                }
            )
        )
    table = pd.concat(tables, ignore_index=True)
    for name in ("chi_square_p", "training_p", "permutation_p"):
        tested = table[name].dropna()
        adjusted = multipletests(tested, method="holm")[1] if len(tested) else []
        table[f"{name}_adjusted"] = pd.Series(adjusted, tested.index, float)
    for finding, name in (
        ("dependent", "permutation_p_adjusted"),
        ("dependent_in_training", "training_p_adjusted"),
    ):
        table[finding] = (table[name] <= settings.level).astype("boolean").mask(table[name].isna())
    return table


def chi_square(groups: np.ndarray, labels: np.ndarray, patients: np.ndarray) -> tuple[float, float, float]:
    """Pearson's statistic on images, its p-value as published, and the p-value by patient; NaN if undefined.

    The last divides the statistic by the design effect of a patient's correlated images (Rao and Scott),
    and leaves out groups that are too small for the chi-square approximation.
    """
    known = (groups >= 0) & ~np.isnan(labels)
    groups, labels, patients = groups[known], labels[known].astype(int), patients[known]
    cells = np.bincount(2 * groups + labels, minlength=2 * groups.max(initial=0) + 2).reshape(-1, 2)
    cells = cells[cells.any(axis=1)]
    if len(cells) < 2 or not cells.any(axis=0).all():
        return np.nan, np.nan, np.nan
    published = stats.chi2_contingency(cells)
    residuals = labels - labels.mean()
    design_effect = max(1.0, np.square(np.bincount(patients, residuals)).sum() / np.square(residuals).sum())
    large = cells[published.expected_freq.min(axis=1) / design_effect >= LEAST_EXPECTED]
    testable = len(large) > 1 and large.any(axis=0).all()
    by_patient = stats.chi2_contingency(large / design_effect).pvalue if testable else np.nan
    return published.statistic, published.pvalue, by_patient


def fitted_scores(groups: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """(groups, labels): what logistic regression on the one-hot group predicts, which is its prevalence."""
    table = pd.DataFrame(labels)
    return table.groupby(groups).mean().reindex(range(count)).fillna(table.mean()).to_numpy()


def permutation_test(
    scores: np.ndarray, groups: np.ndarray, labels: np.ndarray, patients: np.ndarray, shuffles: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Per label, the AUROC of the group's score over images, and the share of shuffles that reach it.

    Patients move between groups with all their images. One who ages into another band counts, throughout,
    in the band that holds most of their images.
    """
    known = groups >= 0
    patient = pd.factorize(patients[known])[0]
    outcomes = np.concatenate([labels[known] == 1, ~np.isnan(labels[known])], axis=1)
    counts = pd.DataFrame(outcomes).groupby(patient).sum().to_numpy()
    images = np.zeros((len(counts), len(scores)), np.int32)
    np.add.at(images, (patient, groups[known]), 1)
    if np.count_nonzero(images.any(axis=0)) < 2:
        return np.full((2, labels.shape[1]), np.nan)  # type: ignore[return-value]
    group = images.argmax(axis=1)
    outranks = 0.5 + 0.5 * np.sign(scores.T[:, :, None] - scores.T[:, None, :])

    def ordered_pairs(totals: np.ndarray) -> np.ndarray:
        """AUROC's numerator. It is exact in floats, so ties with the observed value are too."""
        positives, labelled = np.split(totals.transpose(2, 0, 1).astype(float), 2)
        return ((positives @ outranks) * (labelled - positives)).sum(axis=2).T

    totals = np.zeros((len(scores), counts.shape[1]), int)
    np.add.at(totals, group, counts)
    observed, sizes = ordered_pairs(totals[None])[0], np.bincount(group, minlength=len(scores))
    reached = (shuffled_statistics(counts, sizes, ordered_pairs, shuffles, seed) >= observed).sum(axis=0)
    positives, labelled = np.split(totals.sum(axis=0), 2)
    pairs = positives * (labelled - positives)
    auroc = observed / np.where(pairs > 0, pairs, np.nan)
    return auroc, np.where(np.isnan(auroc), np.nan, (1 + reached) / (1 + shuffles))
