import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box

from tests.helpers import small, train
from tiltyard import TiltyardError, load_policy


class Showing(gymnasium.Env):
    action_space = Box(-1, 1, (2,))

    def __init__(self, shape, top):
        self.observation_space = Box(0, top, shape, np.uint8)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, True, False, {}


gymnasium.register("Showing-v0", Showing)


@pytest.mark.parametrize("source", ["results/ppo", "results/ppo/Showing-v0-best.onnx"])
@pytest.mark.parametrize("top", [255, 9])
@pytest.mark.parametrize("shape", [[8], [2, 5, 5]], ids=str)
def test_bytes_mean_to_act_what_they_meant_in_the_game(shape, top, source):
    behavior = small(max_steps=120, network_settings={"vis_encode_type": "fully_connected"})
    arguments = {"env_args": [f"shape={shape}", f"top={top}"]}
    train({"default_settings": behavior}, game="gym:Showing-v0", env_settings=arguments)
    game, policy = Showing(shape, top), load_policy(source)
    seen = np.array([game.observation_space.sample() for _ in range(20)])
    in_game = list(map(load_policy(source).for_env(game), seen))
    for given in (seen, seen / (255 if top == 255 else 1)):
        np.testing.assert_allclose(policy.act([given]).continuous, in_game, atol=1e-5)
    if top == 255 and source == "results/ppo":
        np.testing.assert_allclose(policy.act([seen.tolist()]).continuous, in_game, atol=1e-5)
        with pytest.raises(TiltyardError, match="takes bytes, or floats from 0 to 1"):
            policy.act([seen.astype(float)])
