"""From what `--env` names to a function that makes it."""

import importlib
import inspect
import pkgutil
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium
from gymnasium.envs import registration

from envs_api.adapters.legacy_api import LegacyApiAdapter
from envs_api.errors import TiltyardError, did_you_mean, import_extra
from envs_api.importing import allow, import_module, import_named

Maker = Callable[..., Any]

#: How a well-known suite's ids begin, the module that registers them, and its package.
_SUITES = (
    (r"ALE/|\w+NoFrameskip-", "ale_py", "ale-py"),
    (r"MiniGrid-|BabyAI-", "minigrid", "minigrid"),
    (r"MinAtar/", "minatar.gym", "minatar"),
)


def find(path: str) -> Maker:
    """It is quick to call again, and only the path needs to travel to a worker."""
    kind, _, name = path.partition(":")
    return _in_gymnasium(name) if kind == "gym" else _in_pettingzoo(name)


def is_registered(path: str) -> bool:
    """Whether it is the id of a Gymnasium environment that has been found."""
    return path.startswith("gym:") and bool(_registered(path.rpartition(":")[2]))


def call(maker: Maker, name: str, /, *arguments: Any, **keywords: Any) -> Any:
    """Arguments that do not fit are the user's mistake, and not a fault in `maker`."""
    try:
        inspect.signature(maker).bind(*arguments, **keywords)
    except TypeError as error:
        raise TiltyardError(f"Could not make {name}: {error}. Check its arguments.") from None
    return maker(*arguments, **keywords)


def _in_gymnasium(name: str) -> Maker:
    module, _, env_id = name.rpartition(":")
    if module:
        import_module(module)
    else:
        _import_suite(env_id)
    if spec := _registered(env_id):
        return partial(_make_registered, spec)
    if module and all(part.isidentifier() for part in env_id.split(".")):
        found = import_named(name)
        return found if callable(found) else lambda: found
    try:
        gymnasium.spec(env_id)
    except gymnasium.error.Error as error:
        hint = "Your own class or function is gym:module:name."
        raise TiltyardError(f"Gymnasium could not make '{name}': {error} {hint}") from None
    raise AssertionError(env_id)


def _import_suite(env_id: str) -> None:
    for start, module, package in _SUITES:
        if re.match(start, env_id) and not _registered(env_id):
            try:
                suite = importlib.import_module(module)
            except ImportError as error:
                raise TiltyardError(f"{env_id} needs: pip install {package} ({error})") from None
            if package == "minatar" and not _registered("MinAtar/Breakout-v1"):
                suite.register_envs()


def _registered(env_id: str) -> registration.EnvSpec | None:
    """An id with no version is the newest."""
    versions = (s for s in gymnasium.registry.values() if s.id.rpartition("-v")[0] == env_id)
    return gymnasium.registry.get(env_id) or max(
        versions, key=lambda spec: spec.version or 0, default=None
    )


def _make_registered(spec: registration.EnvSpec, /, **keywords: Any) -> Any:
    def create(**arguments: Any) -> LegacyApiAdapter:
        return LegacyApiAdapter(call(creator, spec.id, **arguments))

    try:
        creator: Any = spec.entry_point or gymnasium.spec(spec.id).vector_entry_point
        if isinstance(creator, str):
            allow([creator.partition(":")[0]])  # the code that registered it has named it
            creator = registration.load_env_creator(creator)
        if isinstance(metadata := getattr(creator, "metadata", None), Mapping):
            create.metadata = dict(metadata)  # type: ignore[attr-defined]
        adapted = replace(spec, entry_point=create)
        return gymnasium.make(adapted, **{"disable_env_checker": True, **keywords})
    except (gymnasium.error.Error, ImportError, TypeError, ValueError) as error:
        raise TiltyardError(f"Gymnasium could not make '{spec.id}': {error}") from error


def _in_pettingzoo(name: str) -> Maker:
    """A module's `parallel_env` or else its `env`, `module:name`, or a registered id."""
    if ":" in name:
        found: Maker = import_named(name)
        return found if callable(found) else lambda: found
    pettingzoo = import_extra("pettingzoo", extra="pettingzoo")
    if "/" in name and not name.endswith(".py"):
        if not hasattr(pettingzoo, "make"):
            raise TiltyardError("This PettingZoo has no registry. Upgrade it, or name the module.")
        if name.startswith("mpe/"):
            try:
                importlib.import_module("mpe2")  # which registers them
            except ImportError as error:
                raise TiltyardError(f"{name} needs: pip install mpe2 ({error})") from None
        return partial(_make_in_pettingzoo, pettingzoo, name)
    try:
        module = import_module(name)
    except TiltyardError as error:
        package, _, last = name.rpartition(".")
        places = getattr(sys.modules.get(package), "__path__", [])
        siblings = [sibling.name for sibling in pkgutil.iter_modules(places)]
        if siblings and last not in siblings:
            raise TiltyardError(f"There is no {name}. {did_you_mean(last, siblings)}") from error
        raise
    for maker in (getattr(module, each, None) for each in ("parallel_env", "env")):
        if callable(maker):
            return maker  # type: ignore[no-any-return]
    raise TiltyardError(f"{name} has no parallel_env() or env(). Write pettingzoo:{name}:NAME.")


def _make_in_pettingzoo(pettingzoo: Any, name: str, /, **keywords: Any) -> Any:
    failures = []
    for api in ("parallel", "aec"):
        try:
            return pettingzoo.make(api, name, **keywords)
        except Exception as error:  # its registry's errors have no public class
            failures.append(error)
    raise TiltyardError(f"PettingZoo could not make '{name}': {failures[0]}") from failures[0]
