"""Small synthetic tables of scores, shared by the tests of the audit and of its report."""

import base64
import html
import re

import numpy as np
import pandas as pd
from scipy.special import expit

import fairscale_ray


def scored_table(patients=600, seed=0, female_shift=0.0):
    """Two images a patient. `signal` is the logit of `score`; `female_shift` lowers women's."""
    random = np.random.default_rng(seed)
    people = pd.DataFrame(
        {
            "patient": [f"MRN{seed}x{number:05}" for number in range(patients)],
            "sex": random.choice(["Female", "Male"], patients),
            "age": random.integers(20, 95, patients),
            "race": random.choice(["White", "Black", "Asian"], patients, p=[0.6, 0.25, 0.15]),
        }
    )
    table = people.loc[people.index.repeat(2)].reset_index(drop=True)
    table["ill"] = (random.random(len(table)) < 0.4).astype(int)
    table["signal"] = 1.5 * table["ill"] - 0.9 + random.normal(size=len(table))
    table["signal"] -= female_shift * (table["sex"] == "Female")
    return table.assign(score=expit(table["signal"]))


def audited(table, **options):
    usual = {"label": "ill", "score": "score", "group": "sex", "patient": "patient", "threshold": 0.5}
    return fairscale_ray.audit(table, **usual | {"resamples": 300} | options)


def read_report(folder, name="report.html"):
    """The page's words, and its figures' source."""
    page = (folder / name).read_text()
    figures = "".join(base64.b64decode(data).decode() for data in re.findall(r'base64,([^"]+)', page))
    main = re.search(r"<main>(.*)</main>", page, re.DOTALL)[1]
    return " ".join(html.unescape(re.sub(r"(?s)<style>.*?</style>|<[^>]+>", " ", main)).split()), figures


def one(table, **wanted):
    """The only row with these values."""
    (row,) = table[(table[list(wanted)] == pd.Series(wanted)).all(axis=1)].itertuples()
    return row
