import jax
import jax.numpy as jnp
import numpy as np
import pytest

from magpilot.tasks.scoring import COMBINERS, TRANSFORMS, combine


def combined(name, scores, weights=None, alpha=-5.0):
    weights = jnp.ones(len(scores)) if weights is None else jnp.asarray(weights)
    return float(jnp.exp(combine(name, alpha, jnp.log(jnp.asarray(scores)), weights)))


@pytest.mark.parametrize(
    ("name", "at_good", "at_bad"),
    [("softplus", 1, 0.1), ("sigmoid", 0.95, 0.05), ("asymptotic", 1, 0.1), ("huber", 1, 0.1)],
)
def test_transforms_pass_through_their_anchors_and_keep_falling(name, at_good, at_bad):
    transform = TRANSFORMS[name]
    assert np.exp(transform(jnp.array([0.0, 1.0]))) == pytest.approx([at_good, at_bad], rel=1e-5)
    assert (transform(jnp.linspace(-3, 0, 9)) <= 0).all()
    assert (jax.vmap(jax.grad(transform))(jnp.geomspace(0.01, 1000, 30)) < 0).all()


def test_smoothmax_is_the_published_one_with_its_fault():
    assert combined("smoothmax", [0.1, 0.5]) == pytest.approx(0.148, abs=5e-4)
    assert combined("smoothmax", [0.1, 1.0]) == pytest.approx(0.110, abs=5e-4)


def test_combiners_against_their_formulas():
    scores, weights = np.array([0.2, 0.9, 0.01]), np.array([0.75, 0.25, 0])
    expected = {
        "mean": 0.375,
        "geometric_mean": 0.2**0.75 * 0.9**0.25,
        "minimum": 0.2,
        "softmin": np.log(weights @ np.exp(-5 * scores)) / -5,
    }
    for name, value in expected.items():
        assert combined(name, scores, 4 * weights) == pytest.approx(value, rel=1e-5)


@pytest.mark.parametrize("name", sorted(set(COMBINERS) - {"smoothmax"}))
def test_doing_better_never_earns_less(name):
    random = np.random.default_rng(0)
    for scores, weights in random.uniform(0.01, 0.9, (20, 2, 4)):
        better = scores + 0.1 * (np.arange(4) == random.integers(4))
        assert (
            combined(name, better, weights)
            >= combined(name, scores, weights)
            >= scores.min() - 1e-6
        )


@pytest.mark.parametrize("name", COMBINERS)
def test_hopeless_scores_still_have_a_slope(name):
    slopes = jax.grad(lambda logs: combine(name, -5.0, logs, jnp.ones(2)))(
        jnp.array([-300.0, -301])
    )
    assert slopes.sum() == pytest.approx(1, abs=1e-3)
