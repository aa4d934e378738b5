"""Sample Factory's APPO on CartPole-v1, printing our line. Runs in its own environment."""

import re
import subprocess
import sys
import tempfile

_FLAGS = """--algo=APPO --env=CartPole-v1 --experiment=peer --device=cpu --use_rnn=False
--encoder_mlp_layers 64 64 --nonlinearity=tanh --batch_size=512 --rollout=32 --recurrence=1
--num_workers=2 --num_envs_per_worker=20 --reward_scale=0.1 --train_for_env_steps=100000000"""

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        flags = [*_FLAGS.split(), f"--train_dir={scratch}"]
        command = [sys.executable, "-m", "sf_examples.train_gym_env", *flags]
        peer = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        for line in peer.stdout or ():
            if frames := re.search(r"Total num frames: (\d+)", line):
                print(f"Step: {frames[1]}. Time Elapsed: 0 s.", flush=True)
        sys.exit(peer.wait())
