"""Drawing what happens when demonstrations are replayed into a game."""

from collections import deque
from collections.abc import Sequence
from pathlib import Path

from envs_api.demos import rendering, video
from envs_api.demos.reader import DemoFile
from envs_api.demos.recording import Recording
from envs_api.demos.replay import Comparison, replay
from envs_api.errors import TiltyardError
from envs_api.pool import LocalPool
from envs_api.steps import Actions, Steps
from trainers.experiments.film import MOST_FRAMES, Frame, as_frame, write_film
from trainers.experiments.playtester import Venue


def draw_replay(
    files: Sequence[DemoFile], venue: Venue, out: Path, rate: float
) -> list[Comparison]:
    """Of the first file's agent. A video shows the game's own picture, or else its camera."""
    rendering.check_path(out)
    is_video = out.suffix.lower() in video.SUFFIXES
    seen: list[tuple[Steps, Actions]] = []
    frames: deque[Frame] = deque(maxlen=MOST_FRAMES)
    with venue.open(None, rendering=is_video) as tester:
        pool = tester.pool
        game = pool.environments[0] if is_video and isinstance(pool, LocalPool) else None

        def watch(number: int, steps: Steps, actions: Actions) -> None:
            if number:
                return
            seen.append((steps, actions))
            is_shown = game and not (steps.endings or steps.agent_id[0])
            if game and is_shown and (drawn := game.picture(in_any_mode=True)) is not None:
                frames.append(as_frame(drawn))
            if is_video and not (frames or any(each.ndim == 4 for each in steps.observations)):
                raise TiltyardError(
                    "There is nothing to film: the agent has no camera, and the game's render() "
                    "gives no picture. Name a .png file to get plots."
                )

        results = replay(pool, files, watch)
    if frames:
        write_film(frames, out, rate)
    elif seen:
        steps, actions = (
            Steps.concatenate([s for s, _ in seen]),
            Actions.concatenate([a for _, a in seen]),
        )
        rendering.show(Recording(files[0].behavior, steps, actions), out, rate)
    else:
        raise TiltyardError(f"No agent of the game replayed {files[0].path}. Check --env.")
    return results
