"""Checkpoints that release 0.1.0 wrote resume as they would have there."""

import chex
import jax
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
from flax import serialization
from numpy.testing import assert_allclose

import jaxmirror as jm
from tests.optimizers.format_1.cases import FOLDER, SAVED_AFTER, H, K, cases, run

pytestmark = pytest.mark.usefixtures("quick_compile")

CASES = cases(stabilization="dual")


@pytest.fixture(scope="module")
def by_flax():
    return serialization.msgpack_restore((FOLDER / "flax.msgpack").read_bytes())


@pytest.fixture(scope="module")
def by_orbax():
    with ocp.StandardCheckpointer() as checkpointer:
        return checkpointer.restore(FOLDER / "orbax")


@pytest.mark.parametrize("name", CASES)
def test_a_run_resumes(name, by_flax, by_orbax):
    opt, params = CASES[name][0], by_flax[name]["params"]
    state, other = (jm.upgrade_state(c[name]["state"], opt, params) for c in (by_flax, by_orbax))
    chex.assert_trees_all_equal(state, other, strict=True)
    chex.assert_trees_all_equal_shapes_and_dtypes(state, opt.init(params))
    last, state = run(CASES[name], slice(SAVED_AFTER, None), params, state)
    for key, right in by_flax[name]["last"].items():
        assert_allclose(np.float32(last[key]), np.float32(right), atol=2e-6)

    today = serialization.msgpack_restore(serialization.to_bytes(state))
    for saved in (today, state):
        chex.assert_trees_all_equal(jm.upgrade_state(saved, opt, last), state, strict=True)


@pytest.mark.parametrize("name", CASES)
def test_a_failed_restore_with_flax_names_the_remedy(name, by_flax):
    with pytest.raises(ValueError, match="upgrade_state"):
        serialization.from_state_dict(
            CASES[name][0].init(by_flax[name]["params"]), by_flax[name]["state"]
        )


@pytest.mark.parametrize("name", ["accelerated", "adam", "mixed"])
def test_arrays_in_variables_as_nnx_saves_them(name, by_flax):
    def boxed(tree):
        return jax.tree.map(lambda x: {"value": x}, tree)

    opt, saved, params = CASES[name][0], by_flax[name]["state"], by_flax[name]["params"]
    right = jax.tree.leaves(jm.upgrade_state(saved, opt, params))
    for state, x in ((boxed(saved), params), (saved, boxed(params)), (boxed(saved), boxed(params))):
        chex.assert_trees_all_equal(jax.tree.leaves(jm.upgrade_state(state, opt, x)), right)


def test_a_failed_restore_with_orbax_or_none_at_all_names_the_remedy(by_flax):
    saved, (opt, *_) = by_flax["euclidean"], CASES["euclidean"]
    target = {**saved, "state": opt.init(saved["params"])}
    with pytest.raises(ValueError, match="upgrade_state"), ocp.StandardCheckpointer() as reader:
        reader.restore(FOLDER / "orbax", {**by_flax, "euclidean": target})
    with pytest.raises(ValueError, match="upgrade_state"):
        opt.update(saved["params"], saved["state"], saved["params"])


@pytest.mark.parametrize(
    ("part", "opt", "change"),
    [
        (lambda c: c, jm.hedge(), lambda params: params),
        (lambda c: c["state"], jm.mirror_descent(optax.adam(0.1), H, K), lambda params: params),
        (lambda c: c["state"], jm.mirror_descent(0.1, H, K), lambda params: params),
        (lambda c: c["state"], jm.hedge(), lambda params: {"w": params["w"]}),
        (lambda c: c["state"], jm.hedge(), lambda params: jax.tree.map(lambda x: x[:1], params)),
    ],
)
def test_a_state_that_does_not_fit_is_refused(part, opt, change, by_flax):
    with pytest.raises(ValueError, match="does not fit"):
        jm.upgrade_state(part(by_flax["hedge"]), opt, change(by_flax["hedge"]["params"]))
