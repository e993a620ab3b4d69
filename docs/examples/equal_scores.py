from fairscale_ray.methods import GroupMethod, method


@method("equal-scores")
class EqualScores(GroupMethod):
    """Pull each group's mean score towards everyone's, among the sick and among the well."""

    weight: float = 5.0

    def penalty(self, logits, batch):
        scores = logits.sigmoid()[..., None, None]
        return self.weight * sum(
            (batch.contrasts(name) * scores).sum(0).square().sum() for name in self.attributes
        )
