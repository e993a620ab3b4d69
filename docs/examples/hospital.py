"""Writes the invented export that docs/hospital.md works on, into the current folder.

The vendor's model has four planted faults. Its effusion scores rise with age. It misses pneumothorax on the AP films
of women at one site. Its second version is worse for women. From July 2025 it misses more effusions in the under-40s.
"""

import numpy as np
import pandas as pd
from scipy.special import expit

random = np.random.default_rng(0)
PATIENTS, EXAMS = 24_000, 40_000

patients = pd.DataFrame({"MRN": [f"{number:08}" for number in range(PATIENTS)]})
patients["DOB"] = pd.Timestamp("1935-01-01") + pd.to_timedelta(random.integers(0, 25_000, PATIENTS), "D")
patients["Sex"] = random.choice(["F", "M"], PATIENTS)
races = {"White": 0.55, "Black": 0.22, "Chinese": 0.08, "Indian": 0.07, "Declined": 0.08}
patients["Race"] = random.choice(list(races), PATIENTS, p=list(races.values()))

exams = patients.sample(EXAMS, replace=True, random_state=random, ignore_index=True)
exams["Accession"] = [f"A{number:06}" for number in range(EXAMS)]
exams["Study Date"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 731, EXAMS), "D")
exams["Site"] = random.choice(["North", "South", "East"], EXAMS)
age, female = (exams["Study Date"] - exams["DOB"]).dt.days / 365.25, exams["Sex"] == "F"
exams["View"] = np.where(random.random(EXAMS) < age / 120, "AP", "PA")

hidden = female & (exams["Site"] == "East") & (exams["View"] == "AP")
lapsed = (age < 40) & (exams["Study Date"] >= "2025-07-01")
reports = exams[["Accession"]].assign(Findings="")
for finding, prevalence, shift, loss in (
    ("Effusion", 0.25, 0.016 * (age - 55), 0.8 * lapsed),
    ("Pneumothorax", 0.12, 0, 0.9 * hidden),
):
    present = random.random(EXAMS) < prevalence
    reports.loc[present, "Findings"] += f"|{finding}"
    logit = present * (2.4 - loss) - 1.1 + shift + random.normal(size=EXAMS)
    exams[f"v1_{finding}"] = expit(logit).round(4)
    exams[f"v2_{finding}"] = expit(logit + present * (0.15 - 0.6 * female)).round(4)
reports["Findings"] = reports["Findings"].str.lstrip("|").replace("", "No Finding")

vendor = exams.drop(columns=["DOB", "Sex", "Race"]).sort_values("Study Date")
scores = list(vendor.filter(regex="^v[12]_"))
vendor[scores] = vendor[scores].astype(object).mask(vendor[scores] < 0.01, "<0.01")
vendor.loc[random.random(EXAMS) < 0.003, scores] = "Not processed"
vendor.head(1500).to_csv("pilot.csv", index=False)
vendor[vendor["Study Date"] < "2025-07-01"].to_csv("vendor.csv", index=False)
vendor.to_csv("so-far.csv", index=False)
reports.to_csv("reports.csv", index=False)
patients.to_csv("patients.csv", index=False, sep=";", date_format="%d/%m/%Y")
