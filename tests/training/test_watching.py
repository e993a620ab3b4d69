from queue import Queue

import local

from fairscale_ray.cluster.watching import Follower


def test_progress_does_not_fall_back_while_a_trial_scores(tmp_path):
    (planned,) = local.plan(tmp_path, {"data.phantom": {"train": 8, "validation": 4, "test": 4}})[1]
    trial, shown = planned.trial, Queue()
    trial.progress_file.write_json({"done": 1, "history": []})
    with Follower([trial], shown.put, lambda index, history: None, running=[0]).following():
        trained = shown.get(timeout=60)
        trial.progress_file.remove()
        assert [shown.get(timeout=60) for _ in range(2)] == [trained] * 2 and trained > 0.9
