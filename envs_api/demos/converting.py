"""Which reader or writer a path asks for."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from envs_api.demos import datasets, editing, tables
from envs_api.demos.datasets import Game
from envs_api.demos.reader import open_demos
from envs_api.demos.recording import Recording, concatenate
from envs_api.errors import TiltyardError
from envs_api.specs import ActionSpec, ImageLayout, Pairing

log = logging.getLogger(__name__)

_MINARI = "minari:"


def minari_id(path: Path) -> str | None:
    text = path.as_posix()
    return text.removeprefix(_MINARI) if text.startswith(_MINARI) else None


def _minari_data(path: Path) -> Path | None:
    """The folder with its metadata, if `path` names a Minari data set."""
    if dataset_id := minari_id(path):
        if not (path := datasets.minari_folder(dataset_id)).is_dir():
            raise TiltyardError(f"There is no {path}. `minari list local` shows the data sets.")
        return path / "data"
    folders = (path / "data", path) if path.is_dir() else ()
    return next((folder for folder in folders if (folder / "metadata.json").is_file()), None)


def is_demo(path: Path) -> bool:
    """Whether it is a .demo file or a folder. A missing path counts, and fails when opened."""
    return not _minari_data(path) and (path.suffix.lower() == ".demo" or not path.is_file())


def read(
    paths: Sequence[Path],
    game: Game | None,
    branches: Sequence[int],
    pairing: Pairing,
    layout: ImageLayout,
) -> Recording:
    ActionSpec(0, tuple(branches)).require_within_limit()
    path, suffix = paths[0], paths[0].suffix.lower()
    if is_demo(path):
        files = [file for each in paths for file in open_demos(each, pairing, layout)]
        if len(files) == 1:
            return files[0].read()
        return concatenate(list(editing.read(editing.episodes_of(files))))
    minari_data = _minari_data(path)
    if not minari_data and suffix not in (".npz", ".csv", ".tsv", ".txt"):
        raise TiltyardError(
            f"{path} is not in a supported format. Those are: .demo files, tables (.csv, .tsv, "
            ".txt, .npz), D4RL's arrays in an .npz, and a Minari data set's folder or minari:ID."
        )
    if paths[1:]:
        raise TiltyardError("Convert tables one at a time, and then merge the results.")
    if pairing is Pairing.NEXT:
        raise TiltyardError("A table's row holds the action taken on it. Leave out --pairing.")
    if minari_data:
        recording = datasets.read_minari(minari_data, game, layout)
    else:
        recording = _read_table(path, game, branches, layout)
    _check_actions(path, recording)
    return recording


def _read_table(
    path: Path, game: Game | None, branches: Sequence[int], layout: ImageLayout
) -> Recording:
    if is_archive := path.suffix.lower() == ".npz":
        with tables.open_npz(path) as archive:
            if "observations" in archive:
                return datasets.read_d4rl(path, archive, game, branches, layout)
    reader = tables.read_npz if is_archive else tables.read_text
    if game:
        recording = reader(
            path, game.adapter.spec.actions.branches, game.adapter.action_parts.normalized
        )
    else:
        recording = reader(path, branches)
    if layout is ImageLayout.HWC:
        editing.move_channels_first(recording.records)
    if game:
        game.require_fit(recording.records.spec, path)
        recording.behavior = game.behavior
    return recording


def _check_actions(path: Path, recording: Recording) -> None:
    actions, branches = recording.actions[~recording.ends], recording.records.spec.actions.branches
    if illegal := np.count_nonzero((actions.discrete < 0) | (actions.discrete >= branches)):
        log.warning(
            "%s has %d choices outside branches of %s, counted from 0. Training drops a few "
            "such steps, and refuses many.",
            path,
            illegal,
            list(branches),
        )
    if (largest := abs(actions.continuous).max(initial=0)) > 1 + 1e-4:
        log.warning(
            "%s has actions up to %.3g times the range, which training may refuse. If they are "
            "in a game's own units, name it with --env.",
            path,
            largest,
        )


def write(path: Path, recording: Recording, game: Game | None) -> None:
    if dataset_id := minari_id(path):
        datasets.write_minari(dataset_id, recording, game)
    else:
        editing.save(path, iter([recording]))
