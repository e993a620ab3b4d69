"""What each dataset calls its findings, and what a study takes from it by default."""

from typing import Any

# fmt: off
NIH_FINDINGS = (
    "No Finding", "Atelectasis", "Cardiomegaly", "Consolidation", "Edema", "Effusion", "Emphysema",
    "Fibrosis", "Hernia", "Infiltration", "Mass", "Nodule", "Pleural_Thickening", "Pneumonia", "Pneumothorax",
)
WANG_FINDINGS = (
    "No Finding", "Atelectasis", "Cardiomegaly", "Consolidation", "Edema", "Enlarged Cardiomediastinum",
    "Lung Opacity", "Pleural Effusion", "Pneumonia", "Pneumothorax",
)
# fmt: on
CHEXPERT_FINDINGS = (*WANG_FINDINGS, "Fracture", "Lung Lesion", "Pleural Other", "Support Devices")

_WITH_RACE = {"labels": WANG_FINDINGS, "attributes": ("race", "sex", "age")}
DEFAULTS: dict[str, dict[str, Any]] = {
    "table": {"attributes": ("sex", "age")},
    "nih": {"labels": NIH_FINDINGS, "attributes": ("sex", "age")},
    "mimic": _WITH_RACE,
    "chexpert": _WITH_RACE,
    "chexpert-plus": _WITH_RACE,
    "adni": {"labels": ("AD",), "attributes": ("sex", "age:76")},
    "papila": {"labels": ("Glaucoma",), "attributes": ("sex", "age:60"), "uncertain": "drop", "colour": True},
    "phantom": {"labels": ("Opacity", "Nodule"), "attributes": ("sex", "age")},
}
