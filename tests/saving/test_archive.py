import json

import numpy as np
import pytest

import tfnb
from tests.build.test_editing import INPUT, NOTEBOOKS, v1_control_flow
from tests.cells import Cells
from tfnb.saving import save


@pytest.mark.parametrize("kind", [kind for kind in NOTEBOOKS if kind != "while in one cell"])
def test_cells_run_again_in_a_restored_session_and_find_their_weights(s, cell, kind):
    sources = list(enumerate([INPUT, *NOTEBOOKS[kind]]))
    with v1_control_flow(kind.startswith("v1")), tfnb.Session() as restored:
        for number, source in sources:
            cell(f"c{number}", source)
        cell.run("step", x=[[1, 2]])
        variables = [v.name for v in s.graph.get_collection("variables")]
        values = s.run(variables)
        data, graph_def, arrays = save.dump(s._core)
        save.restore(restored._core, json.loads(json.dumps(data)), graph_def, arrays)
        assert sorted(restored.buffer.names) == sorted(s.buffer.names)
        assert [v.name for v in restored.graph.get_collection("variables")] == variables
        again = Cells(restored)
        for number, source in sources:
            assert again(f"c{number}", source).restarted == []
        assert restored.stale == []
        np.testing.assert_equal(restored.run(variables), values)
        cell.run("step", x=[[1, 2]]), again.run("step", x=[[1, 2]])
        for ours, theirs in zip(restored.run(variables), s.run(variables), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-5)
