"""Which of a sweep's parameters mattered."""

import warnings

from trainers.experiments.sweeps import space
from trainers.experiments.sweeps.sweep_state import State, SweepState
from trainers.settings.structure import Structurer
from trainers.settings.sweep import Method, SweepSettings

_TRIALS_PER_PARAMETER = 8  # with fewer, the best few trials share a value by chance


def fewest_trials(sweep_state: SweepState) -> int:
    return _TRIALS_PER_PARAMETER * len(sweep_state.sweep["parameters"])


def importances(sweep_state: SweepState) -> dict[str, float]:
    """Shares that sum to 1, largest first, by PED-ANOVA. Empty if the trials cannot say.

    Pruned trials rank last. A population's settings change as it trains, so it has none.
    """
    settings = Structurer().structure(sweep_state.sweep, SweepSettings)
    ended = [trial for trial in sweep_state.trials if trial.state in (State.COMPLETE, State.PRUNED)]
    standings = sorted({trial.standing for trial in ended})
    too_few = len(ended) < fewest_trials(sweep_state) or len(standings) < 2
    if settings.method is Method.PBT or too_few:
        return {}
    optuna, distributions = space.load_optuna(), space.distributions(settings.parameters)
    study = optuna.create_study(direction="maximize")
    for trial in ended:
        rank = standings.index(trial.standing)
        study.add_trial(
            optuna.create_trial(params=trial.parameters, distributions=distributions, value=rank)
        )
    with warnings.catch_warnings(action="ignore"):  # some versions call it experimental
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.3)
        return dict(optuna.importance.get_param_importances(study, evaluator=evaluator))
