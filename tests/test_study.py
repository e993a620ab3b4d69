from pathlib import Path

import pytest

from fairscale_ray import InputError
from fairscale_ray.planning.arms import study_arms
from fairscale_ray.study.loading import load_study, recipes

TEXT = "data: {format: nih, root: films, labels: [Mass]}\ntrain: {learning_rate: 1e-4}\n"


def test_paths_follow_the_file_and_overrides_the_working_directory(tmp_path):
    (file := tmp_path / "study.yaml").write_text(
        TEXT + "external: {other: {format: mimic, root: s3://bucket/x}}"
    )
    study = load_study(file)
    assert (study.data.root, study.external["other"].root) == (str(tmp_path / "films"), "s3://bucket/x")
    assert study.train.learning_rate == 1e-4 and study.external["other"].labels == ("Mass",)
    changed = load_study(file, "here", ["seeds=[4, 5]", "model.name=small"])
    assert (changed.data.root, changed.seeds, changed.model.name) == (
        str(Path("here").absolute()),
        (4, 5),
        "small",
    )
    assert load_study(changed) == changed


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    (file := tmp_path / "study.yaml").write_bytes(TEXT.replace("\n", "\r\n").encode(encoding))
    assert load_study(file).data.labels == ("Mass",)


@pytest.mark.parametrize(
    ("addition", "message"),
    [
        ("seed: [1]", "Did you mean 'seeds'"),
        ("model: {pretrianed: true}", "model: unknown key 'pretrianed'. Did you mean 'pretrained'"),
        ("train: {epochs: 2}", "'train' is given twice"),
        ("seeds: [1, 1]", "lists 1 twice"),
        ("methods: [baseline", "not valid YAML"),
        ("audit: {reference: basline}", "Did you mean 'baseline'"),
        ("format_version: 2", "format_version"),
        ("external: {test: {format: nih}}", "name of a split"),
    ],
)
def test_a_mistake_is_named(tmp_path, addition, message):
    (file := tmp_path / "study.yaml").write_text(TEXT + addition)
    with pytest.raises(InputError, match=message):
        load_study(file)


@pytest.mark.parametrize("name", recipes())
def test_every_shipped_study_is_valid(name):
    study = load_study(recipes()[name])
    assert [arm.name for arm in study_arms(study) if arm.audited] == [arm.title for arm in study.methods]


def nested(levels, link):
    return (
        "[&a0 {k: x}, " + ", ".join(f"&a{n + 1} {link.replace('*', f'*a{n}')}" for n in range(levels)) + "]"
    )


@pytest.mark.parametrize(
    "value",
    [
        nested(12, "[*, *, *, *, *, *, *, *, *]"),
        nested(40, "{<<: [*, *]}"),
        "&a [*a]",
        f"[&a {'x' * 10_000}{', *a' * 200}]",
    ],
    ids=["lists", "merges", "endless", "long text"],
)
def test_aliases_count_as_all_that_they_stand_for(tmp_path, value):
    (file := tmp_path / "study.yaml").write_text(f"{TEXT}name: {value}")
    with pytest.raises(InputError, match="do not nest aliases"):
        load_study(file)
    with pytest.raises(InputError, match="do not nest aliases"):
        load_study({}, overrides=[f"name={value}"])


def test_labels_are_limited():
    assert len(load_study({"data": {"labels": [f"y{n}" for n in range(200)]}}).data.labels) == 200
    with pytest.raises(InputError, match="labels lists 10,000; the most is 200"):
        load_study({"data": {"labels": [f"y{n}" for n in range(10_000)]}})
