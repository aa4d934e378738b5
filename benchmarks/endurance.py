"""Memory and speed over five million steps, with a new agent id every episode."""

from pathlib import Path

from benchmarks.harness import SCRIPTS, Trainer

_STEPS, _PERIOD = 5_000_000, 500_000


def main() -> None:
    changes = [
        f"max_steps={_STEPS}",
        f"summary_freq={_PERIOD}",
        "hyperparameters.batch_size=1024",
        "hyperparameters.buffer_size=10240",
        "hyperparameters.num_epoch=1",
    ]
    flags = [f"--set=behaviors.Balance.{change}" for change in changes]
    flags += [
        "--seed",
        "1",
        "--env",
        "scene:balance",
        "--env-args",
        "--agents",
        "256",
        "--fresh-ids",
    ]
    curve = Trainer("tiltyard", SCRIPTS / "learn").run(Path("config/ppo/balance.yaml"), flags)
    print("| Up to step | Steps/s | CPU µs/step | MiB | Mean reward |\n|---|---|---|---|---|")
    for before, point in zip(curve.points, curve.points[1:], strict=False):
        speed = curve.steps_per_second(before.step, point.step)
        cpu = 1e6 * (point.cpu_seconds - before.cpu_seconds) / _PERIOD
        figures = f"{speed:,.0f} | {cpu:.0f} | {point.megabytes:.0f}"
        print(f"| {point.step:,} | {figures} | {point.reward} |")


if __name__ == "__main__":
    main()
