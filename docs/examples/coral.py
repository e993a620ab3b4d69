import torch

from fairscale_ray.methods import GroupMethod, method


@method("coral")
class Coral(GroupMethod):
    """Match each group's feature mean and covariance to everyone's (after Sun and Saenko, 2016)."""

    weight: float = 1.0

    def penalty(self, logits, batch):
        def moments(members):
            share = members[:, None] / members.sum().clamp(min=1)
            mean = (share * batch.features).sum(0)
            centred = batch.features - mean
            return torch.cat([mean[None], centred.T @ (share * centred)])

        everyone = moments(torch.ones_like(logits[:, 0]))
        groups = torch.cat([batch.groups[name] for name in self.attributes], 1).T
        return self.weight * sum(
            (each.sum() > 1) * (moments(each) - everyone).square().mean() for each in groups
        )
