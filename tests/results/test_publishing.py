import shutil

import local


def test_models_of_another_number_of_folds_go_and_a_users_copy_stays(tmp_path):
    def cards():
        return sorted(str(file.parent.relative_to(seed)) for file in seed.rglob("model.json"))

    settings = {"data.phantom": {"train": 30, "validation": 5, "test": 5}, "train.epochs": 0}
    seed = tmp_path / "models" / "baseline" / "seed-0"
    local.publish(tmp_path, settings | {"data.split.folds": 3})
    shutil.copytree(seed / "fold-2", seed / "backup")
    local.publish(tmp_path, settings | {"data.split.folds": 2})
    assert cards() == ["backup", "fold-0", "fold-1"]
    local.publish(tmp_path, settings)
    assert cards() == [".", "backup"]
