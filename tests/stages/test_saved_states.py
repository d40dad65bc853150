"""States saved by an earlier version must still resume.

After a deliberate change of format, `python -m tests.stages.test_saved_states` writes them anew.
"""

import json
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxmirror as jm
from tests.optimizer_catalogue import OPTIMIZERS, trajectory

FILE = Path(__file__).with_name("saved_states.json")
X0 = np.float32([0.2, 0.3, 0.5])
GRADIENTS = np.float32([[0.5, 0.25, 1], [0, 1, 0.5], [1, 0.75, 0], [0.25, 0, 1], [0, 1, 0.25]])
SAVED_AFTER = 3


def optimizer(name):
    return OPTIMIZERS[name](0.3, jm.Entropy(), jm.Simplex())


def by_path(state):
    return {jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(state)}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_saved_state_resumes(name):
    saved, opt = json.loads(FILE.read_text())[name], optimizer(name)
    leaves = {path: np.array(*entry) for path, entry in saved["state"].items()}
    fresh = opt.init(X0)
    forms = [{p: (x.shape, x.dtype) for p, x in tree.items()} for tree in (leaves, by_path(fresh))]
    assert forms[0] == forms[1]
    state = jax.tree.unflatten(jax.tree.structure(fresh), map(leaves.get, by_path(fresh)))
    x = np.float32(saved["params"])
    assert_allclose(trajectory(opt, x, GRADIENTS[SAVED_AFTER:], state)[0][-1], saved["last"], 1e-5)


def record(name):
    xs, state = trajectory(optimizer(name), X0, GRADIENTS[:SAVED_AFTER])
    return {
        "state": {path: [x.tolist(), x.dtype.name] for path, x in by_path(state).items()},
        "params": xs[-1].tolist(),
        "last": trajectory(optimizer(name), X0, GRADIENTS)[0][-1].tolist(),
    }


if __name__ == "__main__":
    lines = [f'"{name}": {json.dumps(record(name))}' for name in OPTIMIZERS]
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
