"""GAIL (Ho and Ermon, 2016): a reward from a discriminator between policy and expert."""

import torch
from torch import Tensor, nn

from trainers.engine.context import Context
from trainers.engine.step import Results, Tensors
from trainers.experience import keys
from trainers.experience.batch import Batch
from trainers.experience.trajectory import Trajectories
from trainers.experience.update_buffer import UpdateBuffer
from trainers.maths.losses import masked_mean
from trainers.networks.body import Body
from trainers.networks.critics import flat_action
from trainers.networks.layers import dense, xavier_dense
from trainers.rewards.signal import LearnedSignal
from trainers.settings.rewards import GAILSettings, RewardForm

_EPS = 1e-7
_PENALTY_WEIGHT = 10.0
_LATENT_SIZE, _INFORMATION_LIMIT, _MULTIPLIER_RATE = 128, 0.5, 5e-4


class Bottleneck(nn.Module):
    """VAIL (Peng et al., 2019): a variational information bottleneck in the discriminator."""

    multiplier: Tensor

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.mean = dense(inputs, _LATENT_SIZE, gain=0.1)
        self.std = nn.Parameter(torch.ones(_LATENT_SIZE))
        self.register_buffer("multiplier", torch.zeros(()))

    def loss(
        self, policy_code: Tensor, expert_code: Tensor, mask: Tensor | None
    ) -> tuple[Tensor, Results]:
        variance = self.std.square()
        codes = 0.5 * (policy_code.square() + expert_code.square()).sum(dim=1)
        divergence = (variance - variance.log() - 1).sum() + masked_mean(codes, mask)
        excess = divergence - _INFORMATION_LIMIT
        loss = self.multiplier.clone() * excess
        self.multiplier.add_(_MULTIPLIER_RATE * excess.detach().nan_to_num(0, 0, 0)).clamp_(min=0)
        return loss, {"Policy/GAIL Beta": self.multiplier, "Losses/GAIL KL Loss": divergence}


class AdversarialImitation(LearnedSignal):
    """A signal whose discriminator tells the policy's steps from the expert's."""

    def load_expert(self, settings: GAILSettings) -> None:
        demonstrations = self.context.demonstrations(settings)
        self.senses.update(demonstrations)
        self._expert = UpdateBuffer.holding(demonstrations, device=self.context.device)

    def observe(self, trajectories: Trajectories) -> None:
        """Inputs are normalised by the demonstrations alone, so the statistics stay fixed."""

    def batches(self, experience: Batch) -> tuple[Batch, ...]:
        return experience, self._expert.sample(len(experience))


class GAIL(AdversarialImitation):
    def __init__(self, context: Context, settings: GAILSettings) -> None:
        super().__init__(context, settings)
        self._settings, actions = settings, context.spec.actions
        extra = actions.flat_size + 1 if settings.use_actions else 0
        self.body = Body(
            context.spec, settings.network_settings, extra_inputs=extra, recurrent=False
        )
        self.bottleneck = Bottleneck(self.body.size) if settings.use_vail else None
        self.verdict = xavier_dense(
            _LATENT_SIZE if settings.use_vail else self.body.size, 1, gain=0.2
        )
        self.optimise(self.parameters())
        self.load_expert(settings)

    def reward(self, batch: Tensors) -> Tensor:
        probability = self._expert_probability(self._latent(self._inputs(batch)), noisy=False)
        reward = -torch.log(1 - probability * (1 - _EPS))
        if self._settings.reward_form is RewardForm.UNBIASED:
            reward = reward + torch.log(probability + _EPS)
        return reward

    def loss(self, *batches: Tensors) -> tuple[Tensor, Results]:
        mask = batches[0].loss_mask()
        policy, expert = map(self._inputs, batches)
        codes = self._latent([torch.cat(pair) for pair in zip(policy, expert, strict=True)])
        on_policy, on_expert = self._expert_probability(codes, noisy=True).chunk(2)
        confusion = -masked_mean((on_expert + _EPS).log() + (1 - on_policy + _EPS).log(), mask)
        penalty = _PENALTY_WEIGHT * masked_mean(self._gradient_penalty(policy, expert), mask)
        loss = confusion + penalty
        statistics: Results = {}
        if self.bottleneck is not None:
            policy_code, expert_code = codes.chunk(2)
            information, statistics = self.bottleneck.loss(policy_code, expert_code, mask)
            loss = loss + information
        return loss, statistics | {
            "Losses/GAIL Loss": confusion,
            "Policy/GAIL Policy Estimate": masked_mean(on_policy, mask),
            "Policy/GAIL Expert Estimate": on_expert.mean(),
            "Policy/GAIL Grad Mag Loss": penalty,
        }

    def _inputs(self, batch: Tensors) -> list[Tensor]:
        """Observations, and perhaps actions: in the game's units, as demonstrations have them."""
        inputs = self.senses.values(batch)
        if self._settings.use_actions:
            done = (batch[keys.TERMINATED] | batch[keys.TRUNCATED]).float().unsqueeze(1)
            inputs += [*flat_action(batch, self.context.spec.actions, keys.CONTINUOUS), done]
        return inputs

    def _latent(self, inputs: list[Tensor]) -> Tensor:
        sensors = len(self.context.spec.observations)
        features = self.body.encode(self.senses(inputs[:sensors]), inputs[sensors:])
        return features if self.bottleneck is None else self.bottleneck.mean(features)

    def _expert_probability(self, code: Tensor, *, noisy: bool) -> Tensor:
        """The probability that each row is the demonstrator's."""
        if noisy and self.bottleneck is not None:
            code = code + self.bottleneck.std * torch.randn_like(code)
        return torch.sigmoid(self.verdict(code)).squeeze(1)

    def _gradient_penalty(self, policy: list[Tensor], expert: list[Tensor]) -> Tensor:
        """WGAN-GP's penalty: keeps the gradient norm near 1 between policy and expert samples."""
        pairs = zip(policy, expert, strict=True)
        mixed = [
            torch.lerp(ours, theirs, torch.rand_like(ours)).requires_grad_()
            for ours, theirs in pairs
        ]
        total = self._expert_probability(self._latent(mixed), noisy=True).sum()
        gradients = torch.autograd.grad(total, mixed, create_graph=True, materialize_grads=True)
        squared = torch.stack([g.square().flatten(1).sum(dim=1) for g in gradients]).sum(dim=0)
        return ((squared + _EPS).sqrt() - 1).square()
