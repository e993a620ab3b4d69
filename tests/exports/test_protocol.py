import hashlib

import pandas as pd
import pytest
from scored_cohorts import audited, one, read_report, scored_table
from typer.testing import CliRunner

import fairscale_ray
from fairscale_ray import InputError
from fairscale_ray.cli import app

PROTOCOL = """\
title: <b>Acceptance</b> test
demographics: private/people.csv
label: ill
score: score
patient: patient
groups: [sex, age:50,70]
threshold: 0.5
margins: {sensitivity: 0.3, auroc: 0.2}
floor: {tpr: 0.3}
drop: {patient: MRN0x00007}
resamples: 300
"""


@pytest.fixture
def files(tmp_path):
    table, folder = scored_table(), tmp_path / "ward"
    (folder / "private").mkdir(parents=True)
    table[["patient", "sex", "age"]].drop_duplicates().to_csv(folder / "private" / "people.csv", index=False)
    table[["patient", "ill", "score"]].to_csv(folder / "scores.csv", index=False)
    (folder / "protocol.yaml").write_text(PROTOCOL)
    return folder / "scores.csv", folder / "protocol.yaml"


def test_a_protocol_is_its_options_and_is_quoted_without_ids_or_folders(files, tmp_path):
    result = fairscale_ray.audit(files[0], protocol=files[1], out=tmp_path / "out")
    table = scored_table().query("patient != 'MRN0x00007'")
    plain = audited(table, group=["sex", "age:50,70"], margin=["tpr=0.3", "auroc=0.2"])
    pd.testing.assert_frame_equal(result.gaps, plain.gaps)
    assert [one(result.gaps, attribute="sex", metric=name).margin for name in ("tpr", "auroc")] == [0.3, 0.2]
    words, _ = read_report(tmp_path / "out")
    assert hashlib.sha256(PROTOCOL.encode()).hexdigest() in words and "floor: {tpr: 0.3}" in words
    assert "Off protocol" not in words
    page = (tmp_path / "out" / "report.html").read_text()
    assert not any(text in page for text in ("MRN0", "private", "<b>Acceptance"))


def test_an_option_wins_and_the_report_opens_by_saying_so(files, tmp_path):
    words = ["audit", files[0], "--protocol", files[1], "--out", tmp_path / "out", "--fail-on", "fail"]
    run = CliRunner().invoke(app, [*map(str, words), "--floor", "tpr=0.95", "--threshold", "0.50"])
    assert run.exit_code == 3
    assert (
        "images). Off protocol This run departs from the protocol: “floor” was changed to tpr=0.95."
        in (read_report(tmp_path / "out")[0])
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("marginn: 0.1", "margin"),
        ("margin: 0.1", "twice"),
        ("seed: 1\nseed: 2", "twice"),
        ("format_version: 2", "format_version"),
        ("every: month", "needs --date"),
        ("non-inferiority: 0.05", "compares models"),
        ("reference: {race: White}", "no --group"),
        ("recode: {colour: {a: b}}", "no table has"),
    ],
)
def test_a_mistake_is_named(files, line, message):
    files[1].write_text(PROTOCOL + line)
    with pytest.raises(InputError, match=message):
        fairscale_ray.audit(files[0], protocol=files[1])


def test_words_that_yaml_would_turn_into_other_things_stay_words(tmp_path):
    table = scored_table()
    table["site"] = table["race"].map({"White": "NO", "Black": "01", "Asian": "1.10"})
    (tmp_path / "p.yaml").write_text(
        "recode: {site: {NO: Norway, 01: First}}\nreference: {site: 1.10}\non: patient"
    )
    result = audited(table, protocol=tmp_path / "p.yaml", group="site")
    assert set(result.differences["group"]) == {"Norway", "First"}
