"""From steps to trajectories to minibatches, always as columns."""

__all__: list[str] = []
