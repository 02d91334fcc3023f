"""Each case of ../shared/graphs matches or is refused by name. ``pytest -s`` prints the counts."""

import json
import warnings
from collections import Counter

import numpy as np

import tfnb
from tfnb.translate.refusal import TranslationError


def outcome(folder, entry):
    case = np.load(folder / entry["case"])
    feeds, wanted = (
        {key.partition(":")[2]: case[key] for key in case if key.startswith(kind)}
        for kind in ("feed:", "want:")
    )
    options = {key: entry[key] for key in ("tags", "clear_devices") if entry.get(key)}
    if entry.get("checkpoint"):
        options["checkpoint"] = folder / entry["checkpoint"]
    with tfnb.Session() as s:
        model = s.load(folder / entry["path"], **options)
        s.run([model[name] for name in entry.get("init_ops") or ()])
        tensors = {
            "inputs": [model[name] for name in feeds],
            "outputs": [model[name] for name in wanted],
            "shapes": [array.shape for array in feeds.values()],
        }
        for allow_narrowing in (False, True):
            try:
                got = s.translate(**tensors, allow_narrowing=allow_narrowing)(*feeds.values())
            except TranslationError as error:
                assert error.nodes and all(repr(name) in str(error) for name in error.nodes)

                if not all("allow_narrowing" in reason for reason in error.to_frame().reason):
                    break
            else:
                for actual, expected in zip(got, wanted.values(), strict=True):
                    assert actual.shape == expected.shape, entry["id"]
                    np.testing.assert_allclose(
                        actual.astype(expected.dtype),
                        expected,
                        entry["rtol"],
                        entry["atol"],
                        err_msg=entry["id"],
                    )
                if allow_narrowing:
                    return "refused, and matched with allow_narrowing"
                return "matched" if feeds else "matched, with no inputs"
    return "refused"


def test_public_models(shared):
    folder = shared / "graphs"
    entries = [e for e in json.loads((folder / "manifest.json").read_text()) if e.get("case")]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tfnb.Notice)
        tally = Counter(outcome(folder, entry) for entry in entries)
    print(dict(tally))
    assert tally["matched"] >= 28
