"""Reading a study's cohorts, and refusing those that it could not train on or audit. Needs no torch or Ray."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from fairscale_ray.auditing.case_mix import case_mix_name, case_mix_values
from fairscale_ray.auditing.engine import complete_settings
from fairscale_ray.auditing.population import Population
from fairscale_ray.cohort.build import Derivations, Listing, external_cohort, list_cohort
from fairscale_ray.cohort.features import same_features
from fairscale_ray.cohort.manifest import Cohort
from fairscale_ray.cohort.overlap import refuse_shared_files, refuse_shared_patients
from fairscale_ray.common.errors import InputError, some
from fairscale_ray.common.known_groups import respell
from fairscale_ray.common.storage import Location
from fairscale_ray.study.schema import Study

OWN = "(own)"  # the study's own cohort among the external ones, none of which can have this name


def section_of(cohort: str) -> str:
    """Its section of the study file."""
    return "data" if cohort == OWN else f"external.{cohort}"


@contextmanager
def naming(cohort: str) -> Iterator[None]:
    """So that a refusal says which external cohort it is about."""
    try:
        yield
    except InputError as error:
        if cohort == OWN:
            raise
        raise InputError(f"{section_of(cohort)}: {error}") from None


def list_own_cohort(study: Study, work: Location) -> tuple[Study, Listing]:
    """With the study as its data complete it."""
    listing = list_cohort(study.data, work / "cohorts", _case_mix(study))
    study = study.with_data(listing.settings)
    refuse_audit_settings(study)
    return study, listing


def refuse_audit_settings(study: Study) -> None:
    complete_settings(
        study.audit, study.data.labels, study.data.attributes, [arm.title for arm in study.methods]
    )


def accept_cohorts(study: Study, own: Cohort, work: Location) -> dict[str, Cohort]:
    """The study's own cohort, already split, then each external one."""
    _refuse_what_the_audit_would(own, study)
    _refuse_constant_labels(own, study)
    for attribute in own.attributes:
        if own.rows[attribute].isna().all():
            raise InputError(
                f"No row states its {attribute}. Fill in that column, or remove it from data.attributes."
            )
    cohorts = {OWN: own}
    for name, data in study.external.items():
        with naming(name):
            cohorts[name] = cohort = _spelt_like(
                own, external_cohort(data, work / "cohorts", _case_mix(study))
            )
            _refuse_what_the_audit_would(cohort, study)
            if (
                own.features
                and cohort.features
                and not same_features(own.features.names, cohort.features.names)
            ):
                raise InputError(
                    "Its features are not the study's, in number, names or order. Make them alike."
                )
            refuse_shared_files(own, cohort)
            refuse_shared_patients(own, cohort, (study.data.format, data.format))
    return cohorts


def _case_mix(study: Study) -> Derivations:
    return {case_mix_name(spec): partial(case_mix_values, spec=spec) for spec in study.audit.adjust_for}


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
    label = study.primary.label
    if any(cohort.rows[label][split == "train"].nunique() < 2 for split in cohort.folds):
        raise InputError(
            f"The primary label {label} never varies among the training images, so it cannot be learnt. "
            "Add patients, or check data.split and data.thin."
        )
