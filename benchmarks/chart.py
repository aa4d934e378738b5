"""Draw reward against wall time, from the curves that `benchmarks.learning` kept."""

from matplotlib.figure import Figure

from benchmarks.harness import RECORDS, load_curve
from envs_api.scenes import SCENES

_CURVES = {
    "fast-tiltyard": ("Tiltyard, config/fast", "#2a8c55"),
    "ppo-tiltyard": ("Tiltyard, Unity's 3DBall settings", "#1b6ca8"),
    "ppo-ml-agents": ("ML-Agents 1.1.0, the same settings", "#d1702a"),
}


def main() -> None:
    figure = Figure((7.2, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, (label, colour) in _CURVES.items():
        for number, path in enumerate(sorted(RECORDS.glob(f"learning-balance_{name}-*.json"))):
            points = [point for point in load_curve(path).points if point.reward is not None]
            seconds, rewards = [p.seconds for p in points], [p.reward or 0 for p in points]
            axes.plot(
                seconds, rewards, color=colour, linewidth=1.2, label=None if number else label
            )
    axes.axhline(SCENES["balance"].solved, color="grey", linestyle=":", label="solved")
    axes.set(xlabel="seconds since the command was typed", ylabel="mean episode reward", xlim=0)
    axes.set_title("The balance player: five seeds each", loc="left", fontsize=11)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(frameon=False, loc="outside lower center", ncols=2)
    figure.savefig("docs/reward_against_time.png", dpi=110)


if __name__ == "__main__":
    main()
