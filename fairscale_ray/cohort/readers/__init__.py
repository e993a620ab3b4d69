"""One reader per dataset. Each has `TABLES`, the files it reads, and `read(folder, settings)`."""

from types import ModuleType

from fairscale_ray.cohort.readers import adni, chexpert, chexpert_plus, mimic, nih, papila, table

READERS: dict[str, ModuleType] = {
    "table": table,
    "mimic": mimic,
    "chexpert-plus": chexpert_plus,
    "chexpert": chexpert,
    "nih": nih,
    "adni": adni,
    "papila": papila,
}
