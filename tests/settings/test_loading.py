import json
from contextlib import suppress
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import CONFIG, ROOT
from tiltyard import TiltyardError
from tools import settings_reference
from trainers.cli.main import learn
from trainers.settings.loading import load_settings, to_yaml
from trainers.settings.structure import unstructure

CLEAN = """\
behaviors:
  Ball:
    trainer_type: ppo
    hyperparameters:
      batch_size: 1000
      learning_rate: 0.0003
      learning_rate_schedule: constant
    network_settings:
      normalize: false
    max_steps: 500000
environment_parameters:
  mass: 0.001
"""


def load(*texts, sets=()):
    paths = [Path(f"{name}.yaml") for name in "abc"[: len(texts)]]
    for path, text in zip(paths, texts, strict=True):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_settings(paths, sets)


def printed(capsys, *arguments):
    Path("a.yaml").write_text(CLEAN)
    assert learn(["a.yaml", "--print-config", *arguments]) == 0
    return yaml.safe_load(capsys.readouterr().out)


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        b"\xfe\xff" + CLEAN.encode("utf-16-be"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("0.0003", "3e-4").replace("500000", "5e5").replace("0.001", "1e-3"),
        CLEAN.replace("1000", "1_000"),
        CLEAN.replace("1000", "1.0e3"),
        CLEAN.replace("false", '"false"'),
        CLEAN.replace("constant", "Constant").replace("ppo", "PPO"),
        CLEAN.replace("    max_steps", "    reward_signals:\n    self_play:\n    max_steps")
        + "env_settings:\n",
        CLEAN.replace("    max_steps", "    reward_signals:\n      extrinsic:\n    max_steps"),
        CLEAN.replace("normalize: false", "<<: [{normalize: no}, {normalize: yes}]"),
        f"---\n{CLEAN}---\n",
    ],
)
def test_files_as_people_save_them_load_like_clean_ones(saved):
    assert load(saved) == load(CLEAN)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "batch_size",
            "batchsize",
            r"a.yaml, line 5: behaviors.Ball.hyperparameters.batchsize .*Did you mean 'batch_size'",
        ),
        ("batch_size", "tau", "line 5.*belongs to trainer_type sac"),
        ("batch_size", "hidden_units", "belongs under `network_settings`"),
        ("      batch_size", "      max_steps", "directly under a behavior"),
        ("behaviors", "behaviours", "line 1.*Did you mean 'behaviors'"),
        ("1000", "lots", "line 5.*batch_size is 'lots', but must be a number"),
        ("1000", "0", "line 5.*at least 1"),
        ("1000", "", "line 5.*is empty"),
        ("0.0003", "0,0003", "line 6.*Use a point"),
        ("0.0003", ".nan", "must be a number"),
        ("constant", "konstant", "line 7.*Did you mean 'constant'"),
        ("ppo", "pp0", "line 3.*Did you mean 'ppo'"),
        ("false", "maybe", "line 9.*true or false"),
        ("normalize: false", "memory: {memory_size: 7}", "line 9.*memory_size must be even"),
        ("normalize: false", "memory: {sequence_length: 2000}", "above the batch_size"),
        ("normalize: false", "hidden_units: [64, 0]", "at least 1"),
        ("max_steps: 500000", "reward_signals: {gail: {}}", "line 10.*needs `demo_path`"),
        ("max_steps: 500000", "reward_signals: {curiousity: {}}", "Did you mean 'curiosity'"),
        ("max_steps: 500000", r'init_path: "C:\Users\x"', "line 10.*single quotes"),
        ("      batch_size", "\tbatch_size", "line 5.*not tabs"),
        ("1000", "!!python/object/apply:os.getcwd []", "tag .* is not allowed"),
        ("mass: 0.001", "mass: {sampler_type: uniform}", "line 12.*sampler_parameters"),
        (
            "mass: 0.001",
            "mass: {curriculum: [{name: A, value: 1}, {name: B, value: 2}]}",
            "never leave 'A'",
        ),
        (CLEAN, "# nothing", "is empty"),
        (CLEAN, "a: " + "[" * 40 + "]" * 40, "nested deeper"),
        (CLEAN, "a: &a [*a]", "inside its own anchor"),
        (CLEAN, "#" * 2**21, "over the limit"),
        (
            CLEAN,
            "k0: &k0 [x]\n"
            + "".join(f"k{i + 1}: &k{i + 1} [{f'*k{i},' * 9}]\n" for i in range(20)),
            "expands to more",
        ),
    ],
    ids=lambda value: value[:24],
)
def test_a_mistake_is_reported_with_its_place_and_remedy(old, new, message):
    with pytest.raises(TiltyardError, match=message):
        load(CLEAN.replace(old, new))


def test_text_in_another_encoding_is_refused():
    with pytest.raises(TiltyardError, match="Save it as UTF-8"):
        load(("# größer\n" + CLEAN).encode("cp1252"))


def test_duplicate_ignored_and_fractional_values_get_a_warning(caplog):
    text = CLEAN.replace(
        "normalize: false", "normalise: true\n      num_layers: 1\n      num_layers: 3.5"
    )
    assert load(text).behaviors["Ball"].network_settings.widths == (128,) * 3
    assert "line 9" in caplog.text and "Did you mean 'normalize'" in caplog.text
    assert "line 11: 'num_layers' is a duplicate" in caplog.text and "taken as 3" in caplog.text


def test_names_that_yaml_would_mistake_stay_text():
    settings = load("behaviors: {No: , 007: }\ncheckpoint_settings: {run_id: 010}")
    assert (list(settings.behaviors), settings.checkpoint_settings.run_id) == (["No", "007"], "010")


def test_an_unlisted_behavior_is_reported_with_both_names():
    with pytest.raises(
        TiltyardError, match="has the behavior 'ball', but the configuration lists 'Ball'"
    ):
        load(CLEAN).for_behavior("ball")
    assert load_settings([]).for_behavior("anything").max_steps == 500_000


def test_layers_apply_in_order(capsys):
    Path("b.yaml").write_text(
        "behaviors: {Ball: {max_steps: 1, time_horizon: 2, network_settings: }}\n"
        "env_settings: {seed: 1}"
    )
    Path("a.yaml").write_text(CLEAN)
    sets = ["--set", "behaviors.Ball.max_steps=3e3", "--set", "env_settings.seed=2"]
    assert learn(["a.yaml", "b.yaml", *sets, "--seed=3", "--run=x", "--print-config"]) == 0
    resolved = yaml.safe_load(capsys.readouterr().out)
    ball = resolved["behaviors"]["Ball"]
    assert (ball["max_steps"], ball["time_horizon"], ball["hyperparameters"]["batch_size"]) == (
        3000,
        2,
        1000,
    )
    assert (resolved["env_settings"]["seed"], resolved["checkpoint_settings"]["run_id"]) == (3, "x")
    assert not Path("results").exists()


def test_every_flag_of_mlagents_learn_is_taken(capsys):
    flags = """--env=game --base-port 6000 --num-envs 2 --num-areas 3 --timeout-wait 4 --seed 5
        --max-lifetime-restarts -1 --restarts-rate-limit-n 7 --restarts-rate-limit-period-s 8
        --width 9 --height 10 --quality-level 1 --time-scale 1.5
        --target-frame-rate 11 --capture-frame-rate 12
        --no-graphics --no-graphics-monitor --results-dir out --force --inference --load --train
        --torch-device cpu --debug --deterministic --torch --tensorflow --env-args --seed 6"""
    resolved = printed(capsys, *flags.split())
    assert list(resolved["env_settings"].values()) == [
        "game",
        ["--seed", "6"],
        6000,
        2,
        3,
        4,
        5,
        -1,
        7,
        8,
    ]
    assert list(resolved["engine_settings"].values()) == [9, 10, 1, 1.5, 11, 12, True, True]
    assert resolved["checkpoint_settings"]["resume"] and resolved["debug"]
    assert resolved["behaviors"]["Ball"]["network_settings"]["deterministic"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.yaml"], "Cannot read"),
        (["--set", "behaviors.Bal.max_steps=1"], "no behavior 'Bal'"),
        (["--set", "nonsense"], "dotted.key=value"),
        (["--num-envs", "2"], "only one Editor"),
        *(
            (["--run-id", name], "not a folder inside")
            for name in ("..", "", "/tmp/x", "a/../..", "C:\\x", ".")
        ),
    ],
)
def test_a_mistake_on_the_command_line_exits_with_one_message(arguments, message, capsys):
    Path("a.yaml").write_text(CLEAN)
    assert learn(["a.yaml", *arguments]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_a_bad_flag_exits_with_2():
    with pytest.raises(SystemExit, match="2"):
        learn(["--seed", "many"])


def test_the_command_line_decides_between_resuming_and_initialising(capsys):
    Path("b.yaml").write_text("checkpoint_settings: {resume: true}")
    assert not load_settings(
        [Path("b.yaml")], flags={"checkpoint_settings": {"initialize_from": "x"}}
    ).checkpoint_settings.resume
    both = printed(capsys, "--resume", "--initialize-from", "x")["checkpoint_settings"]
    assert (both["resume"], both["initialize_from"]) == (True, None)


def test_default_settings_are_completed_first_but_let_the_algorithm_change():
    settings = load("""
        default_settings: {hyperparameters: {learning_rate: 0.1, beta: 0.2}, max_steps: 7}
        behaviors:
          A: {hyperparameters: {learning_rate_schedule: constant}, reward_signals: {rnd: }}
          B: {trainer_type: sac, hyperparameters: {steps_per_update: 4}, self_play: {save_steps: 3}}
    """)
    a, b = settings.behaviors.values()
    assert (a.hyperparameters.beta_schedule, list(a.reward_signals)) == (
        "linear",
        ["extrinsic", "rnd"],
    )
    assert (b.hyperparameters.learning_rate, b.hyperparameters.batch_size, b.max_steps) == (
        0.1,
        128,
        7,
    )
    assert (b.hyperparameters.reward_signal_steps_per_update, b.self_play.team_change) == (4, 15)


def test_the_flat_legacy_format_overrides_defaults_without_recursion(caplog):
    settings = load("""
        default: {trainer: ppo, beta: 5.0e-3, use_recurrent: false, memory_size: 16, num_update: 1,
                  reward_signals: {extrinsic: {gamma: 0.5}}}
        A: {use_recurrent: true, hidden_units: 8, max_steps: 5.0e4,
            reward_signals: {curiosity: {encoding_size: 4}}}
    """)
    a = settings.behaviors["A"]
    assert (
        a.network_settings.memory.memory_size,
        a.network_settings.hidden_units,
        a.max_steps,
    ) == (16, 8, 50000)
    assert (
        list(a.reward_signals) == ["curiosity"]
        and a.reward_signals["curiosity"].network_settings.hidden_units == 4
    )
    assert settings.for_behavior("Other").reward_signals["extrinsic"].gamma == 0.5
    assert caplog.text.count("'num_update' has no counterpart") == 1


CURRICULUM = "{A: {measure: progress, thresholds: [0.1], parameters: {wall: [1, 2], mass: [3, 4]}}}"
SAMPLERS = "{resampling-interval: 5, mass: {sampler-type: uniform, min_value: 1, max_value: 2}}"


@pytest.mark.parametrize(
    "files",
    [
        [f"behaviors:\ncurriculum: {CURRICULUM}\nparameter_randomization: {SAMPLERS}"],
        ["behaviors:", CURRICULUM, SAMPLERS],
    ],
)
def test_legacy_curricula_and_samplers(files):
    parameters = load(*files).environment_parameters
    first, last = parameters["wall"].curriculum
    assert (first.name, first.value.value, last.value.value, last.completion_criteria) == (
        "Lesson0",
        1,
        2,
        None,
    )
    criteria = first.completion_criteria
    assert (
        criteria.behavior,
        criteria.threshold,
        criteria.min_lesson_length,
        criteria.signal_smoothing,
    ) == ("A", 0.1, 1, False)
    assert parameters["mass"].curriculum[0].value.arguments == (1, 2)


def test_the_corpus_resolves_as_in_mlagents(corpus):
    refused = {}
    for name, expected in json.loads((corpus / "configs.json").read_text()).items():
        try:
            settings = load_settings([corpus / name])
        except TiltyardError as error:
            refused[Path(name).stem] = str(error)
            continue
        assert "reference_error" in expected or unstructure(settings) == expected, name
        assert load(to_yaml(settings)).behaviors.keys() == settings.behaviors.keys()
    assert refused.keys() == {"philipefernandino_bad_schedule", "alexcercos_legacy_offline_bc"}
    assert "line 12" in refused["philipefernandino_bad_schedule"]
    assert "trainer_type: bc" in refused["alexcercos_legacy_offline_bc"]


@pytest.mark.parametrize("path", sorted(CONFIG.rglob("*.yaml")), ids=lambda path: path.stem)
def test_ready_settings_load_without_warnings_and_survive_saving(path, caplog):
    settings = load_settings([path])
    assert load(to_yaml(settings)) == settings
    assert not caplog.text


KEYS = st.sampled_from(
    """behaviors default_settings hyperparameters network_settings memory reward_signals
    gail extrinsic trainer_type trainer default
    environment_parameters curriculum value name sampler_type thresholds
    sampler_parameters parameters env_settings env_args checkpoint_settings hidden_units self_play A
    parameter_randomization completion_criteria intervals""".split()  # noqa: SIM905
)
SCALARS = st.none() | st.sampled_from(["sac", "ppo", "uniform", 1, -1, 0.5, True, "x"])
TREES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3)
)


@given(st.dictionaries(KEYS, TREES, max_size=3), TREES)
def test_any_document_loads_or_is_refused_but_never_crashes(first, second):
    with suppress(TiltyardError):
        settings = load(yaml.safe_dump(first), yaml.safe_dump({"behaviors": {"A": second}}))
        assert "A" in settings.behaviors


def test_the_settings_reference_is_up_to_date():
    assert (ROOT / "docs/settings.md").read_text(encoding="utf-8") == settings_reference.render()


@pytest.mark.parametrize("trainer", ["ppo", "auto"])
@pytest.mark.parametrize("holder", ["default_settings", "own"])
def test_null_removes_a_signal_for_good(holder, trainer):
    both = {"trainer_type": trainer, "reward_signals": {"extrinsic": {}, "rnd": None}}
    source = (
        {"behaviors": {"A": both}} if holder == "own" else {holder: both, "behaviors": {"A": {}}}
    )
    settings = load_settings([source], ["behaviors.A.reward_signals.extrinsic=null"])
    Path("saved.yaml").write_text(to_yaml(settings))
    for loaded in (settings, load_settings([Path("saved.yaml")])):
        assert list(loaded.behaviors["A"].reward_signals) == ["rnd"]
