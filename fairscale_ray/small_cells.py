"""The small-cell rule: nothing that is shared rests on, or gives away, a handful of patients."""

FEWEST_PATIENTS = 10
