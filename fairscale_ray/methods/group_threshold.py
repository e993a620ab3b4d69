"""Equal opportunity by thresholds (Hardt et al., 2016)."""

from fairscale_ray.auditing.thresholds import ThresholdRule
from fairscale_ray.methods.base import GroupMethod, method
from fairscale_ray.repairs.group_thresholds import equal_tpr


@method("group-threshold")
class GroupThreshold(GroupMethod):
    """Give each group the threshold that matches the overall validation TPR. Needs the attribute to predict."""

    after_training = True

    def group_rule(self, rule: ThresholdRule, overall_tpr: float) -> ThresholdRule:
        return equal_tpr(rule, overall_tpr)
