"""The public models, against the values that their publishers or plain TensorFlow gave."""

import json
from pathlib import Path

import numpy as np
import pytest

import tfnb

pytestmark = pytest.mark.filterwarnings("ignore::tfnb.Notice")

MANIFEST = Path(__file__).resolve().parents[3] / "shared/graphs/manifest.json"
ENTRIES = json.loads(MANIFEST.read_text()) if MANIFEST.exists() else [{"id": "absent"}]


def check(s, entry, folder):
    case = np.load(folder / entry["case"])
    feeds = {key[5:]: case[key] for key in case if key.startswith("feed:")}
    wanted = {key[5:]: case[key] for key in case if key.startswith("want:")}
    for got, want in zip(s.run(list(wanted), feeds), wanted.values(), strict=True):
        got = np.asarray(got).astype(want.dtype)
        assert got.shape == want.shape
        if want.dtype.kind == "f":
            np.testing.assert_allclose(got, want, rtol=entry["rtol"], atol=entry["atol"])
        else:
            np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry["id"])
def test_a_model_loads_and_gives_its_values_also_after_a_save(s, shared, tmp_path, entry):
    folder = shared / "graphs"
    options = {key: entry[key] for key in ("tags", "clear_devices") if key in entry}
    if entry.get("checkpoint"):
        options["checkpoint"] = folder / entry["checkpoint"]
    if "unregistered_ops" in entry["features"]:
        with pytest.raises(tfnb.Error, match="not registered"):
            s.load(folder / entry["path"], **options)
        assert s.cells == []
        return
    h = s.load(folder / entry["path"], **options)
    assert len(s.as_graph_def().node) >= entry["nodes"]
    if entry.get("case"):
        s.run([h[name] for name in entry.get("init_ops", ())])
        s.save(tmp_path / "session")
        check(s, entry, folder)
        with tfnb.Session.open(tmp_path / "session") as opened:
            check(opened, entry, folder)
