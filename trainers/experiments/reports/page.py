"""One HTML page, with no script and nothing to fetch."""

import re
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from os.path import commonprefix
from pathlib import Path

from envs_api.errors import TiltyardError
from trainers.experiments.reports import charts
from trainers.experiments.reports.reading import StoredRun, is_run, read_run
from trainers.experiments.reports.standings import standings
from trainers.experiments.sweeps import space, sweep_state
from trainers.experiments.sweeps.importance import fewest_trials, importances
from trainers.experiments.sweeps.sweep_state import SweepState
from trainers.monitoring.statistics import is_success_rate
from trainers.storage.layout import SEED_INFIX, SWEEP

Group = list[StoredRun]  # runs that differ only in their seeds

_HEADLINES = (
    "Environment/Cumulative Reward",
    "Environment/Group Cumulative Reward",
    "Self-play/ELO",
    "Evaluation/Mean Reward",
)
_TRIALS_DRAWN = 8
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1d2329; background: #fff;
  max-width: 72rem; margin: 0 auto; padding: 0 1rem 3rem; overflow-wrap: anywhere }
h2 { margin-top: 2rem; border-bottom: 1px solid #d5dbe1 }
nav { position: sticky; top: 0; background: #fffffff0; padding: .5rem 0 }
label { display: inline-block; margin-right: 1.2rem; font-weight: 600; cursor: pointer }
input { accent-color: currentcolor; color: inherit }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(26rem, 100%), 1fr)) }
figure { margin: .5rem 0 } figcaption, summary { font-weight: 600 } summary { cursor: pointer }
svg { width: 100%; height: auto } .table { overflow-x: auto; overflow-wrap: normal }
table { border-collapse: collapse; margin: .8rem 0; font-variant-numeric: tabular-nums }
th, td { text-align: left; padding: .25rem .8rem; border-bottom: 1px solid #e4e8ec }
.standings td:not(:last-child) { white-space: nowrap }
meter { width: 14rem }
"""


def render(folders: Sequence[Path]) -> str:
    runs: list[StoredRun] = []
    sweeps: list[str] = []
    for folder, name in _named(folders):
        if (folder / SWEEP).is_file():
            sweeps += _sweep(name, record := SweepState.load(folder))
            for trial in _ranked(record)[:_TRIALS_DRAWN]:
                names = (trial.run_name(seed) for seed in range(len(trial.curves)))
                runs += (read_run(folder / n, f"{name}/{n}") for n in names if is_run(folder / n))
        elif is_run(folder):
            runs.append(read_run(folder, name))
        else:
            raise TiltyardError(
                f"{folder} holds no statistics. Name a run or a sweep that has trained."
            )
    groups = _grouped(runs)
    titles = _titles(groups)
    hiding = "".join(
        f"body:has(#show-{n}:not(:checked)) .group-{n} {{ display: none }}\n"
        for n in range(len(groups))
    )
    body = "\n".join(
        [
            *_legend(groups, titles),
            *_standings(groups, titles),
            *_diagnoses(runs),
            *_curves(groups),
            *_differences(groups, titles),
            *sweeps,
        ]
    )
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Training report</title><style>{_STYLE}{hiding}</style>
<body><h1>Training report</h1>
<p>Runs with the same settings are grouped: their mean, its 95% interval, and each seed.</p>
{body}
</body></html>
"""


def _named(folders: Sequence[Path]) -> Iterator[tuple[Path, str]]:
    """By the folder's name, or by its path if two share one."""
    unique = {folder.resolve(): folder for folder in folders}
    names = [path.name for path in unique]
    for path, given in unique.items():
        yield given, path.name if names.count(path.name) == 1 else given.as_posix()


def _grouped(runs: Iterable[StoredRun]) -> list[Group]:
    groups: dict[object, Group] = {}
    for run in runs:
        identity = (run.trainer, frozenset(run.settings.items())) if run.settings else run.name
        groups.setdefault(identity, []).append(run)
    return list(groups.values())


def _titles(groups: list[Group]) -> list[str]:
    short = list(map(_title, groups))
    pairs = zip(short, groups, strict=True)
    return [t if short.count(t) == 1 else ", ".join(run.name for run in g) for t, g in pairs]


def _title(group: Group) -> str:
    if len(group) == 1:
        return group[0].name
    shared = commonprefix([run.name for run in group]).rstrip("_- ")  # noqa: RUF071 (not paths)
    name = shared.removesuffix(SEED_INFIX) if len(shared) > 2 else group[0].name
    return f"{name} ({len(group)} seeds)"


def _legend(groups: list[Group], titles: list[str]) -> Iterator[str]:
    yield "<nav>"
    for number, group in enumerate(groups):
        colour = charts.COLOURS[number % len(charts.COLOURS)]
        members = escape(", ".join(run.name for run in group))
        box = f'<input type="checkbox" id="show-{number}" checked>'
        title = escape(titles[number])
        yield f'<label style="color: {colour}" title="{members}">{box} {title}</label>'
    yield "</nav>"


def _is_headline(tag: str) -> bool:
    return tag in _HEADLINES or is_success_rate(tag)


def _standings(groups: list[Group], titles: list[str]) -> Iterator[str]:
    names = {name for group in groups for run in group for name in run.curves}
    for behavior, tag in (name for name in sorted(names) if _is_headline(name[1])):
        curves = {
            title: found
            for title, group in zip(titles, groups, strict=True)
            if (found := [r.curves[behavior, tag] for r in group if (behavior, tag) in r.curves])
        }
        yield f"<h3>{escape(behavior)}: {escape(tag.rpartition('/')[2])}</h3>"
        yield _table(
            ["Runs", "Seeds", "Steps", "Final", "Best", ""], standings(curves), "standings"
        )
    if any(_is_headline(tag) for _, tag in names):
        yield (
            "<p>Final is the mean of the last tenth of the summaries, or of three. With one seed, "
            "its interval shows only how much those differ.</p>"
        )


def _diagnoses(runs: list[StoredRun]) -> Iterator[str]:
    if rows := [[run.name, *diagnosis] for run in runs for diagnosis in run.diagnoses]:
        yield "<h2>Diagnostics</h2>"
        yield _table(["Run", "Behavior", "Step", "Diagnosis"], rows, "diagnoses")


def _curves(groups: list[Group]) -> Iterator[str]:
    names = sorted({name for group in groups for run in group for name in run.curves})

    def figure(name: tuple[str, str], axis: int) -> str:
        curves = {n: [r.curves[name] for r in g if name in r.curves] for n, g in enumerate(groups)}
        drawing = charts.chart({n: found for n, found in curves.items() if found}, axis)
        return f"<figure><figcaption>{escape(name[1])}</figcaption>{drawing}</figure>"

    for behavior in dict.fromkeys(behavior for behavior, _ in names):
        own = [name for name in names if name[0] == behavior and not name[1].startswith("Time/")]
        yield f'<h2>{escape(behavior)}</h2><div class="charts">'
        for name in (name for name in own if _is_headline(name[1])):
            yield from (figure(name, charts.STEPS), figure(name, charts.SECONDS))
        yield '</div><details><summary>Other statistics</summary><div class="charts">'
        yield from (figure(name, charts.STEPS) for name in own if not _is_headline(name[1]))
        yield "</div></details>"


def _table(heading: Iterable[str], rows: Iterable[Iterable[str]], kind: str) -> str:
    head = "".join(f"<th>{escape(cell)}</th>" for cell in heading)
    body = "".join(f"<tr>{''.join(f'<td>{escape(c)}</td>' for c in row)}</tr>" for row in rows)
    return f'<div class="table"><table class="{kind}"><tr>{head}</tr>{body}</table></div>'


def _differences(groups: list[Group], titles: list[str]) -> Iterator[str]:
    pairs = zip(titles, (group[0] for group in groups), strict=True)
    known = {
        title: {"trained by": run.trainer} | run.settings for title, run in pairs if run.settings
    }
    keys = dict.fromkeys(key for settings in known.values() for key in settings)
    rows = [[key, *(_short(settings.get(key, "-")) for settings in known.values())] for key in keys]
    if differing := [row for row in rows if len(set(row[1:])) > 1]:
        yield "<h2>Settings that differ</h2><p>A dash is a setting left at its default.</p>"
        yield _table(["Setting", *known], differing, "settings")


def _short(text: str) -> str:
    """Round a sampled float, which would show sixteen digits."""
    return f"{float(text):.6g}" if re.fullmatch(r"\d\.\d{9,}(e-\d+)?", text) else text


def _ranked(record: SweepState) -> list[sweep_state.Trial]:
    return sorted(record.trials, key=lambda trial: -trial.standing)


def _sweep(name: str, record: SweepState) -> Iterator[str]:
    yield f"<h2>Sweep {escape(name)}</h2><h3>Parameter importances</h3>"
    if shares := importances(record):
        yield '<table class="importances">'
        for key, share in shares.items():
            bar = f'<meter value="{share:.3f}"></meter>'
            yield f"<tr><td>{escape(key)}</td><td>{bar}</td><td>{share:.0%}</td></tr>"
        yield "</table>"
    else:
        needed = fewest_trials(record)
        yield f"<p>They need a search with {needed} or more ended trials, whose results differ.</p>"
    keys = list(record.sweep["parameters"])
    rows = (
        [
            str(t.number),
            record.outcome(t),
            *(space.format_value(t.parameters[k]) for k in keys),
            t.error or "",
        ]
        for t in _ranked(record)
    )
    yield f"<h3>Trials, best first</h3><p>The first {_TRIALS_DRAWN} are drawn above.</p>"
    yield _table(["Trial", "Result", *(key.rpartition(".")[2] for key in keys), ""], rows, "trials")
