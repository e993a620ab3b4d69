"""Reading a study's cohorts, and refusing those that it could not train on or audit. Needs no torch or Ray."""

from dataclasses import replace
from functools import partial

from fairscale_ray.auditing.case_mix import case_mix_name, case_mix_values
from fairscale_ray.auditing.population import Population
from fairscale_ray.cohort.build import build_cohort
from fairscale_ray.cohort.manifest import Cohort
from fairscale_ray.cohort.overlap import refuse_shared_files, refuse_shared_patients
from fairscale_ray.cohort.recoding import respell
from fairscale_ray.cohort.splits import fold_splits
from fairscale_ray.errors import InputError, some
from fairscale_ray.storage import Place
from fairscale_ray.study import Study

INTERNAL = ""  # the name of the study's own cohort among the external ones


def read_cohorts(study: Study, work: Place) -> dict[str, Cohort]:
    keep = {case_mix_name(spec): partial(case_mix_values, spec=spec) for spec in study.audit.adjust_for}
    own = build_cohort(study.data, work / "cohorts", keep)
    _refuse_what_the_audit_would(own, study)
    _refuse_constant_labels(own, study)
    cohorts = {INTERNAL: own}
    for name, data in study.external.items():
        try:
            cohort = _spelt_like(own, build_cohort(data, work / "cohorts", keep, external=True))
            _refuse_what_the_audit_would(cohort, study)
            refuse_shared_files(own, cohort)
            refuse_shared_patients(own, cohort, (study.data.format, data.format))
        except InputError as error:
            raise InputError(f"external.{name}: {error}") from None
        cohorts[name] = cohort
    return cohorts


def _spelt_like(own: Cohort, external: Cohort) -> Cohort:
    """So that its `WHITE` gets the network and threshold of the study's `White`."""
    rows, flow = external.rows.copy(), external.flow.copy()
    for attribute in set(own.attributes) & set(external.attributes):
        names, counted = own.rows[attribute].dropna().unique(), flow["attribute"] == attribute
        rows[attribute] = respell(rows[attribute], names)
        flow.loc[counted, "group"] = respell(flow.loc[counted, "group"], names)
    return replace(external, rows=rows, flow=flow)


def _refuse_what_the_audit_would(cohort: Cohort, study: Study) -> None:
    Population.of(cohort.rows, cohort.labels, cohort.attributes, study.audit.adjust_for)


def _refuse_constant_labels(cohort: Cohort, study: Study) -> None:
    if constant := [label for label in cohort.labels if cohort.rows[label].nunique() < 2]:
        raise InputError(
            f"A label never varies: {some(constant)}. It needs both positive and negative images. "
            "Check its column and the rules that exclude images, or remove it from data.labels."
        )
    label = study.primary[0]
    if any(cohort.rows[label][split == "train"].nunique() < 2 for split in fold_splits(cohort, study.data)):
        raise InputError(
            f"The primary label {label} never varies among the training images, so it cannot be learnt. "
            "Add patients, or check data.split and data.thin."
        )
