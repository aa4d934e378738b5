"""Other tools' data, which is in an environment's own units: Minari's, and D4RL's arrays.

They store a step's reward and done flags with its action. A recording has them one record later.
"""

import logging
import shutil
import warnings
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from envs_api.adapters.factory import EnvironmentFactory
from envs_api.adapters.from_gymnasium import adapter_of, behavior_name
from envs_api.adapters.layers import MASK
from envs_api.adapters.opening import name_of
from envs_api.adapters.options import Interface, SpaceOptions, parse_keywords
from envs_api.adapters.spaces import Entry, SpaceAdapter
from envs_api.demos.recording import Recording, join_episodes
from envs_api.demos.tables import check_values
from envs_api.errors import TiltyardError, import_extra
from envs_api.specs import ActionSpec, BehaviorSpec, ImageLayout
from envs_api.steps import Actions, Array
from envs_api.wrappers.spaces import action_space, observation_space

log = logging.getLogger(__name__)

_D4RL_KINDS = {"terminals": "terminated", "timeouts": "truncated"}
_D4RL = ("observations", "actions", "rewards", "next_observations", *_D4RL_KINDS)


class Game(NamedTuple):
    behavior: str
    adapter: SpaceAdapter

    def require_fit(self, spec: BehaviorSpec, source: object) -> None:
        if difference := spec.difference_from(self.adapter.spec):
            raise TiltyardError(f"{source} has {difference} as {self.behavior} has. Check --env.")


def open_game(env: str, arguments: Sequence[str], layout: ImageLayout) -> Game:
    if not env.startswith("gym:"):
        raise TiltyardError(f"Only a Gymnasium game has action bounds. Write gym:ID, not {env}.")
    factory = EnvironmentFactory(env, parse_keywords(arguments))
    with closing(game := factory.make()):
        adapter = adapter_of("", game, SpaceOptions(layout))
    return Game(name_of(factory, game), adapter)


def _episode(
    game: Game,
    observations: Sequence[Any],
    actions: Sequence[Any],
    rewards: Array,
    terminated: bool,
    masks: Array | None = None,
) -> Recording:
    """`observations` includes the final one, so it is one longer than `actions`."""
    infos = [{}] * len(observations) if masks is None else [{MASK: mask} for mask in masks]
    observed = zip(observations, infos, [0, *rewards], strict=True)
    records = game.adapter.records([Entry(0, *entry) for entry in observed])
    records.terminated[-1], records.truncated[-1] = terminated, not terminated
    taken = (parts := game.adapter.action_parts).normalized(parts.flattened(actions))
    final = Actions.zeros(records.spec.actions, 1)
    return Recording(game.behavior, records, Actions.concatenate([taken, final]))


def read_d4rl(
    path: Path,
    archive: Mapping[str, Array],
    game: Game | None,
    branches: Sequence[int],
    layout: ImageLayout,
) -> Recording:
    if missing := [name for name in ("actions", "terminals") if name not in archive]:
        raise TiltyardError(f"{path} has observations as D4RL names them, but no {missing[0]}.")
    arrays = {name: archive[name] for name in _D4RL if name in archive}
    observations, actions = arrays["observations"], arrays["actions"]
    for name, values in arrays.items():
        check_values(path, name, values, _D4RL_KINDS.get(name))
        if len(values) != len(observations) or not len(values):
            raise TiltyardError(f"{path}: {name} must have a row for each step, as the others do.")
    if "rewards" not in arrays:
        log.warning("%s has no rewards, so they are all 0.", path)
    rewards, terminals, timeouts = (
        arrays.get(name, np.zeros(len(actions))).reshape(len(actions))
        for name in ("rewards", "terminals", "timeouts")
    )
    ends = np.logical_or(terminals, timeouts)
    if (following := arrays.get("next_observations")) is None:
        log.warning("%s has no next_observations, so each episode's last one is repeated.", path)
        following = observations
    else:  # an episode may have been cut without a flag
        ends[:-1] |= (following[:-1] != observations[1:]).any(axis=tuple(range(1, following.ndim)))
    game = game or Game(path.stem, _adapter_for(path, observations, actions, branches, layout))
    if game.adapter.spec.actions.branches and not game.adapter.spec.actions.continuous:
        check_values(path, "actions", actions, "discrete")
    episodes = []
    for rows in np.split(np.arange(len(ends)), np.flatnonzero(ends[:-1]) + 1):
        observed = [*observations[rows], following[rows[-1]]]
        ending = bool(terminals[rows[-1]])
        episodes.append(_episode(game, observed, list(actions[rows]), rewards[rows], ending))
    return join_episodes(episodes)


def _adapter_for(
    path: Path, observations: Array, actions: Array, branches: Sequence[int], layout: ImageLayout
) -> SpaceAdapter:
    """Infer the spaces from the arrays, when no --env is given."""
    if not branches:
        if not (actions % 1).any():
            raise TiltyardError(
                f"{path} has whole numbers as actions, which may be choices. Name its game with "
                "--env gym:ID, or give the number of choices with --branches."
            )
        if (largest := abs(actions).max()) > 1 + 1e-4:
            raise TiltyardError(
                f"{path} has actions up to {largest:.3g}. Name its game with --env gym:ID, so "
                "that they can be brought to the range from -1 to 1."
            )
        log.warning("%s: taking the actions' range as -1 to 1. If it is not, give --env.", path)
    taken = ActionSpec(0, tuple(branches)) if branches else ActionSpec(actions[0].size)
    shape = observations.shape[1:]
    observed: spaces.Space[Any] = spaces.Box(-np.inf, np.inf, shape)
    if observations.dtype == np.uint8 and len(shape) > 1:
        observed = spaces.Box(0, 255, shape, np.uint8)
    return SpaceAdapter(observed, action_space(taken), layout)


def minari_folder(dataset_id: str) -> Path:
    """Where Minari keeps it on this machine. Nothing is downloaded."""
    storage = import_extra("minari.storage", "minari")
    return Path(storage.get_dataset_path(dataset_id))


def read_minari(data: Path, game: Game | None, layout: ImageLayout) -> Recording:
    """`data` is the folder that holds metadata.json."""
    minari = import_extra("minari", "minari")
    storage = import_extra("minari.dataset.minari_storage", "minari").MinariStorage
    try:
        if not {"observation_space", "action_space"} <= storage.read_raw_metadata(data).keys():
            # Minari would find them by running whatever module the data set names.
            raise ValueError("it does not state its spaces")
        dataset = minari.MinariDataset(data)
        # Its actions are in the units of its own space, and take only their order from the game.
        order = [{"path": p.path} for p in game.adapter.action_parts.parts] if game else []
        known = Interface(game.adapter.spec.observations if game else (), order)
        own = SpaceAdapter(dataset.observation_space, dataset.action_space, layout, trained=known)
        if game:
            game.require_fit(own.spec, data)
        name = dataset.env_spec.id if dataset.env_spec else dataset.id
        game = Game(game.behavior if game else behavior_name(name), own)
        episodes = [
            _episode(
                game,
                list(iterate(batch_space(own.observation_space), episode.observations)),
                list(iterate(batch_space(own.action_space), episode.actions)),
                episode.rewards,
                bool(episode.terminations[-1]),
                (episode.infos or {}).get(MASK),
            )
            for episode in dataset.iterate_episodes()
            if len(episode)
        ]
    except (ValueError, KeyError, OSError, ImportError) as error:
        raise TiltyardError(
            f"{data} is not a readable Minari data set: {error}. Save it with a current Minari."
        ) from error
    return join_episodes(episodes)


def write_minari(dataset_id: str, recording: Recording, game: Game | None) -> None:
    """Without a game, the spaces are those of `UnityEnv`."""
    minari, spec = import_extra("minari", "minari"), recording.records.spec
    if game:
        game.require_fit(spec, "The recording")
    own = observation_space(spec), action_space(spec.actions), ImageLayout.CHW
    adapter = game.adapter if game else SpaceAdapter(*own)
    buffers = [
        minari.data_collector.EpisodeBuffer(id=number, **_minari_fields(episode, adapter))
        for number, episode in enumerate(recording.episodes())
    ]
    try:
        minari.dataset.minari_dataset.parse_dataset_id(dataset_id)
    except (ValueError, TypeError):
        raise TiltyardError(
            f"'{dataset_id}' is no Minari id. Write one like game/name-v0."
        ) from None
    if (folder := minari_folder(dataset_id)).exists():
        raise TiltyardError(f"{folder} exists already, and is not overwritten. Choose another id.")
    try:
        with warnings.catch_warnings(action="ignore"):  # about the author's name and the like
            minari.create_dataset_from_buffers(
                dataset_id,
                buffers,
                observation_space=adapter.observation_space,
                action_space=adapter.action_space,
                jpeg_encoding=False,
            )
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def _minari_fields(episode: Recording, adapter: SpaceAdapter) -> dict[str, Any]:
    def stacked(space: spaces.Space[Any], members: list[Any]) -> Any:
        empty: Any = create_empty_array(space, len(members))
        return concatenate(space, members, empty)

    records = episode.records
    truncations = np.zeros(len(records) - 1, bool)
    truncations[-1] = not records.terminated[-1]
    return {
        "observations": stacked(adapter.observation_space, adapter.observations(records)),
        "actions": stacked(adapter.action_space, adapter.actions(episode.actions[:-1])),
        "rewards": records.reward[1:],
        "terminations": records.terminated[1:],
        "truncations": truncations,
        "infos": {} if records.action_mask.all() else {MASK: records.action_mask.astype(np.int8)},
    }
