"""The tests beside this one must notice an error in the product's source."""

import inspect
import pkgutil
import sys
import textwrap
from functools import partial

import pytest

from tests.formulas import test_off_policy as off
from tests.formulas import test_on_policy as on
from tests.formulas import test_signals_and_cloning as signals
from tests.formulas import test_xqc as xqc

APPO, GAIL = partial(on.test_appo, vtrace=False), partial(signals.test_gail, form="positive")
XQC = partial(xqc.test_xqc, remembers=True)
ERRORS = {
    ("algorithms.xqc:XQC.loss", XQC): [
        ("self.atoms + bonus", "self.atoms - bonus"),
        ("None], first, second", "None], second, first"),
        ("*self.critics, *self.targets", "*self.critics"),
        ("rewards / scales", "rewards"),
    ],
    ("algorithms.xqc:XQC.policy_loss", XQC): [
        ("torch.no_grad():\n        states", "torch.enable_grad():\n        states"),
        ("(gain, mask)", "(gain, None)"),
        ("+ entropies @ alphas", "- entropies @ alphas"),
        ("self.annealing.signal_weights(self.scales(signals))", "self.scales(signals)"),
    ],
    ("algorithms.ppo:PPO.loss", on.test_ppo): [
        ("- self.schedules.beta", "+ self.schedules.beta"),
        ("0.5 * value_loss", "0.6 * value_loss"),
        ("errors, mask", "errors, None"),
        ("loss + self.tuning.cpc_weight * cpc_loss", "loss"),
        ("actor.policy.entropy()", "actor.policy.entropy().detach()"),
    ],
    ("algorithms.ppo:PPO.update", on.test_ppo): [("(returns - values).mean", "returns.mean")],
    ("algorithms.a2c:A2C.loss", on.test_a2c): [
        ("log_probs.sum", "log_probs.mean"),
        ("entropy(), mask", "entropy(), None"),
    ],
    ("algorithms.appo:APPO.loss", APPO): [
        ("batch[keys.FRESH_ENOUGH]", "batch.loss_mask()"),
        ("self.tuning.value_clip", "9"),
        ("evenly_clipped_surrogate(log_ratio", "evenly_clipped_surrogate(-log_ratio"),
    ],
    ("algorithms.impala:IMPALA.loss", on.test_impala): [
        ("log_probs.detach()", "log_probs"),
        ("0.25 * value_loss", "0.5 * value_loss"),
        ("if self.tuning.vtrace:", "if False:"),
    ],
    ("algorithms.poca:POCA.loss", on.test_poca): [
        ("0.5 * baseline_loss", "baseline_loss"),
        ("returns, epsilon)", "returns, 9)"),
    ],
    ("algorithms.poca:POCA.update", on.test_poca): [
        ("returns - baselines", "returns - values"),
        ("values, group_is_over", "values"),
    ],
    ("algorithms.sac:SAC.loss", off.test_sac): [
        ("torch.minimum", "torch.maximum"),
        ("+ bonus", "- bonus"),
        ("masked_mean(gain, mask)", "masked_mean(gain, None)"),
        ("q1.mean(dim=1)", "q1.detach().mean(dim=1)"),
        ("q1_loss + q2_loss + value_loss", "q1_loss + value_loss"),
        ("self.entropies_sought) * weights", "self.entropies_sought)"),
    ],
    ("algorithms.dqn:DQN.loss", off.test_dqn): [
        ("later, judge,", "later, later,"),
        ("n_step.later_mask(batch)", "batch[keys.ACTION_MASK]"),
        ("self.prioritizer.mean(batch, losses)", "losses.mean()"),
    ],
    ("algorithms.dreamer:Dreamer.model_loss", off.test_dreamer): [
        ("states[after], paying", "states[before], paying"),
        ("mask_errors.sum(dim=1), is_step", "mask_errors.sum(dim=1), None"),
        ("(posterior, prior)", "(posterior.detach(), prior)"),
    ],
    ("algorithms.dreamer:Dreamer.behaviour_loss", off.test_dreamer): [
        ("+ self.tuning.beta", "- self.tuning.beta"),
        ("(weights * gain)", "gain"),
        ("+ _REPLAYED_CRITIC_WEIGHT * replayed_loss", ""),
    ],
    ("algorithms.bc:BC.loss", signals.test_offline_cloning): [("batch.loss_mask()", "None")],
    (
        "algorithms.parts.cloning.cloning_step",
        signals.test_cloning,
    ): [("sampled=True", "sampled=False")],
    ("rewards.rnd:RND.loss", signals.test_rnd): [("batch.loss_mask()", "None")],
    ("rewards.curiosity:Curiosity.loss", signals.test_curiosity): [
        ("_surprise(batch, before, after)", "_surprise(batch, before, after.detach())"),
        ("(1 - _FORWARD_SHARE)", "_FORWARD_SHARE"),
    ],
    ("rewards.gail:GAIL.loss", GAIL): [
        ("confusion + penalty", "confusion"),
        ("loss + information", "loss - information"),
    ],
    ("rewards.discriminator:Discriminator._gradient_step", signals.test_the_discriminator): [
        ("(wanted, 1)", "(wanted, 0)")
    ],
}


@pytest.mark.parametrize(
    ("name", "test", "right", "wrong"),
    [
        pytest.param(name, test, *error, id=f"{name.partition(':')[2]}-{number}")
        for (name, test), errors in ERRORS.items()
        for number, error in enumerate(errors)
    ],
)
def test_a_planted_error_is_caught(name, test, right, wrong, monkeypatch):
    owner, method = f"trainers.{name}".rsplit(".", 1)
    function = getattr(owner := pkgutil.resolve_name(owner), method)
    source, planted = textwrap.dedent(inspect.getsource(function)), {}
    assert source.count(right) == 1, "the source has changed: plant this error anew"
    exec(source.replace(right, wrong), vars(sys.modules[function.__module__]), planted)
    monkeypatch.setattr(owner, method, planted[method])
    with pytest.raises(AssertionError):
        test(monkeypatch, fast_path=False)
