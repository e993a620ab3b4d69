"""Each dataset's words for race and sex, and their groups. None means not stated."""

import pandas as pd

from fairscale_ray.cohort.readers.records import translate
from fairscale_ray.cohort.settings import DataSettings, Hispanic
from fairscale_ray.common.groups import SEXES


def _table(groups: dict[str | None, str]) -> dict[str, str | None]:
    return {value.strip(): group for group, values in groups.items() for value in values.split(";")}


SEX = {**SEXES, **_table({None: "Unknown; X; O; Other"})}

MIMIC_RACE = _table(
    {
        "White": """WHITE; WHITE - BRAZILIAN; WHITE - EASTERN EUROPEAN; WHITE - OTHER EUROPEAN;
            WHITE - RUSSIAN; PORTUGUESE""",
        "Black": "BLACK/AFRICAN AMERICAN; BLACK/AFRICAN; BLACK/CAPE VERDEAN; BLACK/CARIBBEAN ISLAND",
        "Asian": "ASIAN; ASIAN - ASIAN INDIAN; ASIAN - CHINESE; ASIAN - KOREAN; ASIAN - SOUTH EAST ASIAN",
        "Hispanic": """HISPANIC OR LATINO; HISPANIC/LATINO; HISPANIC/LATINO - CENTRAL AMERICAN;
            HISPANIC/LATINO - COLUMBIAN; HISPANIC/LATINO - CUBAN; HISPANIC/LATINO - DOMINICAN;
            HISPANIC/LATINO - GUATEMALAN; HISPANIC/LATINO - HONDURAN; HISPANIC/LATINO - MEXICAN;
            HISPANIC/LATINO - PUERTO RICAN; HISPANIC/LATINO - SALVADORAN; SOUTH AMERICAN""",
        "Other": """AMERICAN INDIAN/ALASKA NATIVE; NATIVE HAWAIIAN OR OTHER PACIFIC ISLANDER;
            MULTIPLE RACE/ETHNICITY; OTHER""",
        None: "UNKNOWN; UNABLE TO OBTAIN; PATIENT DECLINED TO ANSWER",
    }
)

CHEXPERT_RACE = _table(
    {
        "White": "White; White or Caucasian; White, Hispanic; White, non-Hispanic",
        "Black": "Black; Black or African American; Black, Hispanic; Black, non-Hispanic",
        "Asian": "Asian; Asian - Historical Conv; Asian, Hispanic; Asian, non-Hispanic",
        "Other": """American Indian or Alaska Native; Native American; Native American, Hispanic;
            Native American, non-Hispanic; Native Hawaiian or Other Pacific Islander; Pacific Islander;
            Pacific Islander, Hispanic; Pacific Islander, non-Hispanic; Other; Other, Hispanic;
            Other, non-Hispanic""",
        None: "Unknown; Patient Refused; Race and Ethnicity Unknown",
    }
)
CHEXPERT_ETHNICITY = _table(
    {
        "Hispanic": "Hispanic/Latino; Hispanic",
        "Not Hispanic": "Non-Hispanic/Non-Latino; Not Hispanic",
        None: "Unknown; Patient Refused",
    }
)

ADNI_RACE = _table(
    {
        "White": "White; 5",
        "Black": "Black; 4",
        "Asian": "Asian; 2",
        "Other": "Am Indian/Alaskan; 1; Hawaiian/Other PI; 3; More than one; 6",
        None: "Unknown; 7; -4",
    }
)


def chexpert_race(
    stated_race: pd.Series, stated_ethnicity: pd.Series, settings: DataSettings
) -> pd.DataFrame:
    """`race` and `ethnicity`. CheXpert asks for the two apart, where MIMIC has one answer."""
    race = translate(stated_race, "race", CHEXPERT_RACE, settings)
    ethnicity = translate(stated_ethnicity, "ethnicity", CHEXPERT_ETHNICITY, settings)
    race = with_ethnicity(race, ethnicity, stated_race, settings.hispanic)
    return pd.DataFrame({"race": race, "ethnicity": ethnicity})


def with_ethnicity(
    race: pd.Series, ethnicity: pd.Series, stated_race: pd.Series, rule: Hispanic
) -> pd.Series:
    hispanic = ethnicity == "Hispanic"
    if rule == "any-race":
        return race.mask(hispanic | (ethnicity.isna() & stated_race.str.endswith(", Hispanic")), "Hispanic")
    if rule == "other-races":
        listed = race.isin(["White", "Black", "Asian"])
        return race.mask(listed & (ethnicity != "Not Hispanic")).mask(hispanic & ~listed, "Hispanic")
    return race
