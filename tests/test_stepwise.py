"""The agents that learn one interaction at a time, and studies of them."""

import json
import shutil
import signal
from pathlib import Path

import jax
import numpy as np
import pytest

import magpilot
from magpilot.agents.stepwise.memory import Memory, Transitions
from magpilot.assessment.study_results import band
from magpilot.control.critics import Machine
from magpilot.runs.run import Run
from magpilot.training import studies
from magpilot.training.study_plan import plan_study

BEAM = "gym:toy_environments:Beam-v0"


def learner_arrays(run):
    return Run.open(run).checkpoint().learner


def test_the_machine_s_sign_and_biases():
    random, points = np.random.default_rng(0), np.linspace(-1, 1, 9)[:, None] * [1, -2, 0.5]
    weights = Machine(spread=0.5).start(random, 2, 1, False) | {
        "biases": random.normal(size=(1, 16))
    }

    def values(**options):
        machine = Machine(**options)
        return np.array(jax.vmap(lambda v: machine.value(weights, v[:2], v[2:], None))(points))

    usual, mirrored = values(), values(biases=False)
    assert (np.diff(usual, 2) < 0).all()
    assert values(sign="convex") == pytest.approx(-usual)
    assert mirrored == pytest.approx(mirrored[::-1], abs=1e-4)
    assert usual != pytest.approx(usual[::-1], abs=0.1)


def test_memory_holds_only_the_latest():
    memory = jax.device_put(Memory.empty(3, 1, 1))
    for number, wanted in enumerate([{0}, {0, 1}, {0, 1, 2}, {1, 2, 3}, {2, 3, 4}]):
        memory = memory.added(Transitions(0.0, 0.0, number, 0.0, False))
        drawn = memory.drawn(np.linspace(0, 0.9999, 9)).rewards.tolist()
        assert (set(drawn), drawn[0]) == (wanted, number)


@pytest.mark.parametrize(("terminates", "value"), [(True, 1), (False, 1 / (1 - 0.5))])
def test_a_terminal_state_is_masked_and_a_time_out_is_not(tmp_path, terminates, value):
    overrides = {"arguments.terminates": terminates, "agent.discount": 0.5, "agent.critic.bins": 2}
    task = "gym:toy_environments:Loop-v0"
    run = magpilot.train(task, agent="tabular", steps=100, out=tmp_path, overrides=overrides)
    assert np.array(magpilot.load(run).parameters["table"][0]) == pytest.approx(value, abs=1e-3)


@pytest.mark.parametrize("agent", ["hybrid", "td3"])
def test_actor_critics_steer_awake_and_resume_exactly(command, agent):
    train = "train", "awake", f"--agent={agent}", "--set=noise=1e-5", "--set=agent.discount=0.1"
    assert command(*train, "--steps=40", "--out=whole")[0] == 0
    assert command(*train, "--steps=0", "--out=parts")[0] == 0
    before = json.loads(command("evaluate", "parts", "--json")[1])
    for steps in (7, 40):
        assert command(*train, f"--steps={steps}", "--out=parts", "--resume")[0] == 0
    np.testing.assert_equal(learner_arrays("parts"), learner_arrays("whole"))
    after = json.loads(command("evaluate", "whole", "--json")[1])
    assert (before["success_rate"], after["episodes"]) == (0, 500)
    assert after["one_step_success_rate"] > 0.8


@pytest.mark.parametrize("options", [[], ["--set=agent.shots=2000"]])
def test_fuzzy_rules_steer_awake_untrained(command, options):
    assert command("train", "awake-fine", "--agent=fuzzy", "--out=run", *options)[0] == 0
    scores = json.loads(command("evaluate", "run", "--json", "--episodes=40")[1])
    assert (Run.open("run").checkpoint().steps, scores["five_step_success_rate"]) == (0, 1)


@pytest.mark.parametrize(
    "critic",
    [
        '{ method = "sqa", biases = false }',
        '{ method = "dimod", dimod = "dimod:ExactSolver", size = [1, 1], biases = false }',
    ],
)
def test_ferl_learns_through_a_sampler(command, critic):
    options = f"--set=agent.critic={critic}", "--set=agent.updates=4", "--set=agent.batch=4"
    assert command("train", "target-1d", "--steps=30", "--out=run", *options)[0] == 0
    losses = np.genfromtxt("run/metrics.csv", delimiter=",", names=True)["loss"]
    assert losses[-10:].mean() < losses[:10].mean()
    assert command("report", "run", "--episodes=3")[0] == 0
    assert json.loads(Path("run/evaluation.json").read_bytes())["optimality"] > 0.95


def test_no_interaction_with_a_machine_is_lost_or_repeated(tmp_path, monkeypatch, request):
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job has none.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, earlier))
    run, log = tmp_path / "run", tmp_path / "log"
    options = {"agent": "svd", "out": run, "overrides": {"arguments.log": log}, "resume": True}
    magpilot.train(BEAM, steps=0, out=run, agent="svd", overrides=options["overrides"])
    assert not log.exists()
    shutil.copytree(run / "checkpoints", tmp_path / "untrained")

    monkeypatch.setenv("BEAM_SIGNAL_AT", "5")  # in the middle of that step
    with pytest.raises(KeyboardInterrupt):
        magpilot.train(BEAM, steps=9, **options)
    # As after a kill: no later checkpoint, and half a line.
    shutil.rmtree(run / "checkpoints")
    shutil.copytree(tmp_path / "untrained", run / "checkpoints")
    with (run / "interactions.csv").open("a") as file:
        file.write("2,-0.")
    magpilot.train(BEAM, steps=9, **options)

    sent, kept = np.loadtxt(log, "f"), np.loadtxt(run / "interactions.csv", "f", "#", ",", None, 1)
    assert len(sent) == 9
    assert np.array_equal(kept[:, -2:], sent)
    assert learner_arrays(run)["memory/rows/actions"][0, :9] * [0.3, 2] == pytest.approx(sent)
    kicks = magpilot.load(run)(None, np.array([0.4, 0.7]), None)[1]
    assert np.array(kicks) == pytest.approx([-0.1, -1], abs=1e-3)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("train awake --agent=ferl", "ferl needs an action that is a choice. Use hybrid"),
        ("train gridworld --agent=svd", "svd needs a continuous action"),
        ("train awake --agent=gradient", "Use hybrid"),
        ("train west-limiter-maintain --agent=dqn", "Use gradient or mpo"),
        ("train gym:Pendulum-v1 --agent=fuzzy", "response is not known"),
        ("train awake --set=agent.critic.size=[9,9]", "648 qubits are too many for exact"),
        ("train awake --set=agent.critic.size=[99999,99999]", "Use from 1 to 2,048"),
        (
            "train target-1d --set=agent.critic.transverse_field=1 --set=agent.critic.size=[2,2]",
            "sqa",
        ),
        ("train gridworld --agent=tabular --set=agent.critic.bins=9", "bins: 9 for each of 14"),
        ("train awake --set=agent.input_gains=[1,2]", "input_gains: give 10"),
        ("study awake --agent=mpo", "mpo cannot be batched"),
        ("study awake --seeds=1000", "episodes: times seeds"),
        ("study awake --steps=-1", "interactions"),
        ("study west-limiter-maintain", "use train"),
    ],
)
def test_what_cannot_work_is_refused(command, arguments, words):
    status, _, message = command(*arguments.split())
    assert (status, words in message, Path("runs").exists()) == (2, True, False), message


@pytest.mark.slow
def test_a_study_has_its_controls_and_trains_as_train_does(command):
    study = "study", "target-1d", "--agent=ferl", "--agent=dqn", "--steps=15", "--out=study"
    ferl, _ = json.loads(command(*study, "--json")[1])["agents"]
    assert ferl["trained"] >= 0.95 > 0.7 > ferl["untrained"] > ferl["negated"]
    stored = json.loads(Path("study/study.json").read_bytes())
    assert [curve["is_negated"] for curve in stored["curves"]] == [False, True] * 2
    assert Path("study/report.html").read_text(encoding="utf-8").count("<img") == 3

    assert command("train", "target-1d", "--steps=15", "--seed=0", "--out=one")[0] == 0
    couplings = np.array(magpilot.load("one").parameters["couplings"][0])
    assert couplings == pytest.approx(stored["curves"][0]["couplings"][-1], abs=2e-3)

    assert "already exists" in command(*study)[2]
    assert "is another study" in command(*study, "--seeds=3", "--resume")[2]
    Path("study/study.json").write_text(json.dumps(stored | {"curves": stored["curves"][:3]}))
    status, _, log = command(*study, "--resume")
    assert (status, "ferl" in log, "dqn, reward negated" in log) == (0, False, True)
    again = json.loads(Path("study/study.json").read_bytes())["curves"][3]
    assert again["scores"] == stored["curves"][3]["scores"]


def test_a_band_covers_the_true_mean_about_as_often_as_it_says():
    low, high = band(np.random.default_rng(1).normal(size=(400, 40)))
    assert np.mean((low < 0) & (high > 0)) == pytest.approx(0.95, abs=0.035)


@pytest.mark.parametrize("path", sorted(studies.FOLDER.glob("*.toml")), ids=lambda path: path.stem)
def test_every_built_in_study_is_sound(path):
    plan = plan_study(path.stem, [], None, {}, None)
    assert len(plan.seeds) >= 20
    assert plan.interactions[0] == 0
