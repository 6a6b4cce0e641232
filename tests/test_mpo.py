"""MPO's parts, against rlax and against answers worked out step by step."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import rlax
from scipy import special

from magpilot.agents.mpo import critic
from magpilot.agents.mpo.batches import draw_batches
from magpilot.agents.mpo.improvement import Bounds, Gaussian, policy_loss
from magpilot.agents.mpo.learner import Learner, distribution, loss, update
from magpilot.agents.mpo.settings import MpoSettings
from magpilot.agents.replay import Replay, Row, Steps
from magpilot.control.network import network

INPUTS, ACTIONS = 5, 3
SMALL = {"hidden": [8, 8], "critic": [8], "batch": 16, "actors": 2, "horizon": 3, "samples": 4}
SEQUENCES = {"memory": 4, "sequence": 4, "burn_in": 2, "period": 2}


def rlax_loss(online, target, actions, values, duals, bounds):
    def positive(raw):
        return jax.nn.softplus(raw) + 1e-8

    def constraint(name, per_dimension=False):
        return rlax.LagrangePenalty(duals[name], jnp.asarray(getattr(bounds, name)), per_dimension)

    halves = {
        "mean": Gaussian(online.mean, target.deviation),
        "deviation": Gaussian(target.mean, online.deviation),
    }
    likelihoods, divergences = 0, []
    for name, half in halves.items():
        likelihoods += jax.scipy.stats.norm.logpdf(actions, *half).sum(axis=-1)
        divergence = rlax.multivariate_normal_kl_divergence(*(a[..., None] for a in target + half))
        divergences.append((divergence, constraint(name, True)))
    excess = jnp.linalg.norm(actions - jnp.clip(actions, -1, 1), axis=-1)
    once = {"kl_loss_weight": 0.0, "alpha_loss_weight": 0.0}
    main = rlax.mpo_loss(likelihoods, values, constraint("temperature"), divergences, positive)
    penalty = rlax.mpo_loss(
        likelihoods, -excess, constraint("penalty"), divergences, positive, **once
    )
    return (main[0] + penalty[0]).mean()


@pytest.mark.parametrize("seed", range(3))
def test_the_loss_and_its_gradients_are_rlax_s(seed):
    random, shape = np.random.default_rng(seed), (7, ACTIONS)
    online, target = (
        Gaussian(random.normal(0, 0.6, shape), random.uniform(0.3, 0.8, shape)) for _ in range(2)
    )
    actions = target.mean + target.deviation * random.normal(size=(10, *shape))
    values, bounds = random.normal(3, 1, (10, 7)), Bounds(0.1, 1e-3, 2.5e-3, 1e-6)
    duals = {
        n: random.normal(size=ACTIONS if n in Gaussian._fields else ()) for n in Bounds._fields
    }
    assert np.abs(actions).max() > 1

    def ours(online, duals):
        return policy_loss(online, target, actions, values, duals, bounds, np.full(7, 1 / 7))[0]

    def theirs(online, duals):
        return rlax_loss(online, target, actions, values, duals, bounds)

    with jax.enable_x64():
        results = [jax.jit(jax.value_and_grad(f, (0, 1)))(online, duals) for f in (ours, theirs)]
    for mine, known in zip(*map(jax.tree.leaves, results), strict=True):
        np.testing.assert_allclose(mine, known, rtol=1e-6, atol=1e-9)


def test_each_kl_is_given_over_its_bound():
    target = Gaussian(jnp.zeros((1, 1)), jnp.full((1, 1), 0.5))
    online = Gaussian(jnp.full((1, 1), 0.1), jnp.full((1, 1), 1.0))
    duals = dict.fromkeys(Bounds._fields, np.log(np.e - 1))
    actions, values = jnp.array([[[0.0]], [[3.0]]]), jnp.array([[1.0], [0.0]])
    ratios = policy_loss(online, target, actions, values, duals, Bounds(1, 2, 3, 4), jnp.ones(1))[1]
    known = {
        "temperature": special.rel_entr(special.softmax([1, 0]), 0.5).sum(),
        "penalty": special.rel_entr(special.softmax([0, -2]), 0.5).sum() / 2,
        "mean": 0.02 / 3,
        "deviation": (np.log(2) + 1 / 8 - 1 / 2) / 4,
    }
    assert ratios == pytest.approx(known, rel=1e-5)


def filled(seed, rows=40, steps=100, spare=2):
    """Input 0 numbers a place's rows, and input 1 is the place. Also every row ever written."""
    random, places = np.random.default_rng(seed), np.arange(2)
    replay, history = Replay.empty(2, rows, spare, (INPUTS, ACTIONS, 1)), []
    for step in range(steps):
        inputs = np.c_[[step, step], places, random.normal(size=(2, INPUTS - 2))]
        kinds = random.choice(3, 2, p=[0.8, 0.1, 0.1])
        history.append(Steps(inputs, random.normal(size=(2, 3)), random.normal(size=(2, 1)), kinds))
        replay = replay.added([(places, history[-1])])
    return replay, history


@pytest.mark.parametrize("extra", [{}, SEQUENCES], ids=["steps", "sequences"])
def test_returns_stop_at_an_episode_s_end_and_only_a_cut_bootstraps(extra):
    settings, (replay, history) = MpoSettings(**SMALL, **extra), filled(0)
    batches = draw_batches(replay, np.random.default_rng(0), 20, settings, 0)
    columns = (np.reshape(a, (-1, *a.shape[2:])) for a in batches[:-1])
    ends = set()
    for inputs, _, total, discount, later, counts in zip(*columns, strict=True):
        step, place = inputs[:2].astype(int)
        taken, known = 0, 0.0
        while taken < 3 and history[step + taken].kinds[place] == Row.ACTED:
            known += settings.discount**taken * history[step + taken].labels[place, 0]
            taken += 1
        end = history[step + taken].kinds[place]
        assert (*later[:2], counts) == (step + taken, place, taken > 0)
        assert total == pytest.approx(known, abs=1e-5)
        assert discount == pytest.approx(settings.discount**taken * (end != Row.TERMINAL))
        ends.add(end)
    assert len(ends) == 3


def test_sequences_overlap_by_their_period_and_skip_rows_that_may_be_overwritten():
    replay, _ = filled(1, spare=6)
    before = replay.column("inputs", rows := replay.draw(np.random.default_rng(0), (500,), 9, 4))
    assert (np.diff(before[..., 0]) == 1).all()
    assert set(before[:, 0, 0]) == set(range(60, 92, 4))
    replay.added(6 * [(np.arange(2), Steps(*np.zeros(4)))])
    np.testing.assert_array_equal(replay.column("inputs", rows), before)


def trained_a_little(settings, columns=1, shapes=False):
    learner = Learner.start(settings, (INPUTS, ACTIONS), columns, shapes, 0)
    random = np.random.default_rng(1)
    online = jax.tree.map(lambda m: m + random.normal(0, 0.1, m.shape).astype("f"), learner.online)
    learner = Learner(**vars(learner) | {"online": online, "reward_gain": jnp.float32(1)})
    batches = draw_batches(filled(2)[0], random, 2, settings, 0)
    shape = settings.samples, settings.batch * settings.sequence, ACTIONS
    return learner, batches, random.standard_normal(shape, "f")


def test_the_memory_is_burnt_in_without_gradient_and_emptied_by_a_new_episode():
    random = np.random.default_rng(0)
    layers = critic.new_critic(random, INPUTS, ACTIONS, [8], 4)
    inputs, actions = (random.standard_normal((8, 1, size), "f") for size in (INPUTS, ACTIONS))
    goes_on = np.arange(8)[:, None] != 5

    def memory_at(step, inputs):
        return critic.memories(layers, 2, inputs, actions, goes_on)[step].sum()

    slopes = [np.abs(jax.grad(memory_at, 1)(step, inputs)).sum(axis=(1, 2)) for step in (4, 7)]
    assert [np.flatnonzero(slope).tolist() for slope in slopes] == [[2, 3], [6]]
    assert memory_at(4, inputs) != memory_at(4, inputs + (np.arange(8) == 0)[:, None, None])


def test_shaping_is_a_difference_of_the_earlier_critic_s_values():
    settings = MpoSettings(**SMALL, deviation=1e-6, outlier=1e6)
    learner, batches, noise = trained_a_little(settings, shapes=True)
    learner = learner.transferred(settings, (INPUTS, ACTIONS), None, None)
    batch = jax.tree.map(lambda leaf: leaf[0], batches)

    def potential(inputs):
        policy = distribution(learner.online.policy, inputs.astype("f"), 1e-6)
        return critic.value(learner.online.critic, None, inputs.astype("f"), policy.mean)

    bonus = batch.discounts * potential(batch.later_inputs) - potential(batch.inputs)
    shaped, by_hand, plain = (
        loss((learner.online, learner.duals), learner, given, noise, settings, is_shaped)[1]
        for given, is_shaped in (
            (batch, True),
            (batch._replace(returns=batch.returns + bonus), False),
            (batch, False),
        )
    )
    assert shaped["critic_loss"] == pytest.approx(float(by_hand["critic_loss"]), rel=1e-4)
    assert shaped["critic_loss"] != pytest.approx(float(plain["critic_loss"]), rel=1e-2)


def test_a_progressive_policy_keeps_its_first_column_and_learns_to_use_it():
    settings = MpoSettings(**SMALL, target_period=4)
    first, batches, noise = trained_a_little(settings, columns=3)
    learner = first.transferred(settings, (INPUTS, ACTIONS), (0, 3), np.random.default_rng(0))
    start, seen = learner, np.ones(INPUTS, "f")
    assert not network(learner.policy, seen).any()
    learner = update(learner, batches, noise[:2], 1.0, settings, False)[0]
    np.testing.assert_equal(*jax.device_get((learner.target, start.online)))
    learner = update(learner, batches, noise[:2], 1.0, settings, False)[0]
    np.testing.assert_equal(*jax.device_get((learner.target, learner.online)))
    for name, matrix in first.online.policy.items():
        np.testing.assert_array_equal(learner.policy[f"earlier0.{name}"], matrix)
    without = learner.policy | {"earlier0.0": 0 * first.online.policy["0"]}
    assert not np.allclose(network(without, seen), network(learner.policy, seen), atol=1e-9)
