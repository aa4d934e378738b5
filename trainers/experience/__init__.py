"""From steps to trajectories to minibatches, always as columns."""
