import tracemalloc

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf

import tfnb
from tfnb.graph.snapshot import Output, Ref
from tfnb.view.tensors import feeds as feeds
from tfnb.view.tensors.axes import meaning_of
from tfnb.view.tensors.slices import modes, window
from tfnb.view.tensors.stats import histogram, statistics
from tfnb.view.tensors.text import brief
from tfnb.view.tensors.value import Value

DTYPES = [
    "float16",
    "bfloat16",
    "float32",
    "float64",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "bool",
    "complex64",
    "complex128",
    "qint8",
    "quint8",
    "qint32",
]


def run(build):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        return session.run(build())


def test_every_dtype_that_tensorflow_returns_is_measured_and_shown():
    def build():
        rows = [[0, 1, 1], [1, 0, 1]]
        return {n: tf.constant(np.array(rows, n.removeprefix("q")), n) for n in DTYPES}

    for name, array in run(build).items():
        stats = statistics(array)
        assert (stats.minimum, stats.maximum, stats.zeros) == (0, 1, 2), name
        assert stats.mean == pytest.approx(2 / 3)
        assert sum(histogram(array, stats).counts) == 6
        assert [window(array, mode=mode).extent for mode in modes(array)][:2] == [(2, 3)] * 2
        assert "[2,3]" in Value("t", array)._repr_html_()


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.int4])
def test_narrow_dtypes(dtype):
    array = np.array([1, -2, 3], dtype)
    assert (statistics(array).minimum, statistics(array).maximum) == (-2, 3)
    assert [float(row[0]) for row in window(array).cells] == [1, -2, 3]


def test_statistics_and_histogram_match_numpy_across_chunks():
    array = np.random.default_rng(0).normal(1e6, 2, (700, 500)).T
    array[3, 4], array[400, 600], array[7, 7] = np.nan, np.inf, -np.inf
    finite = array[np.isfinite(array)]
    stats = statistics(array)
    assert (stats.nans, stats.infinities) == (1, 2)
    assert (stats.minimum, stats.maximum) == (finite.min(), finite.max())
    assert (stats.mean, stats.std) == pytest.approx((finite.mean(), finite.std()), rel=1e-9)
    assert histogram(array, stats).counts == np.histogram(finite, 32)[0].tolist()


@pytest.mark.filterwarnings("error")
def test_extreme_values_neither_round_nor_overflow():
    integers = np.array([-(2**63), 2**63 - 1, 2**53 + 1])
    stats = statistics(integers)
    assert dict(stats.rows())["max"] == "9223372036854775807"
    assert window(integers).cells[2] == window(integers).labels[2] == ["9007199254740993"]
    counts = histogram(integers, stats).counts
    assert (counts[0], counts[16], counts[-1]) == (1, 1, 1)
    floats = np.array([-1.7e308, 1.7e308])
    assert (statistics(floats).mean, statistics(floats).std) == (0, 1.7e308)
    assert sum(histogram(floats, statistics(floats)).counts) == 2
    assert statistics(np.full(3, np.nan)).rows() == [("NaN", "3")]


def test_strings_are_exact_and_stay_text():
    strings = np.array([b"<b>\"'\\", b"\xff\x00", "é\n".encode(), b"end\x00"], object)
    assert [row[0] for row in window(strings).cells] == [
        repr("<b>\"'\\"),
        r"b'\xff\x00'",
        r"'é\n'",
        r"'end\x00'",
    ]
    html = Value("<i>", strings)._repr_html_()
    assert "<b>" not in html and "<i>" not in html and "&lt;b&gt;" in html
    assert np.asarray(Value("s", b"end\x00"))[()] == b"end\x00"


def test_any_two_axes_of_any_rank():
    array = np.arange(2 * 3 * 4 * 5 * 30).reshape(2, 3, 4, 5, 30)
    shown = window(array, roles=[1, "columns", 2, 99, "rows"], start=(25, 1))
    assert shown.roles == (1, "columns", 2, 4, "rows")
    assert np.array(shown.cells, int).tolist() == array[1, 1:, 2, 4, 25:].T.tolist()
    assert window(np.float32(0.1)).cells == [["0.1"]]
    assert modes(np.zeros((0, 3))) == []


@pytest.mark.parametrize("shape", [(4000, 4000), (16_000_000,), (1, 16_000_000)])
def test_a_large_tensor_costs_little_memory_and_keeps_its_one_nan(shape):
    array = np.zeros(shape, np.float32)
    array.flat[12_345_677] = np.nan
    tracemalloc.start()
    stats, heat, table = statistics(array), window(array, mode="heat"), window(array)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < array.nbytes / 10
    assert stats.nans == np.isnan(np.frombuffer(heat.pixels)).sum() == 1
    assert len(heat.pixels) < 250_000 and np.size(table.cells) <= 200


def test_heat_cells_are_block_means():
    array = np.random.default_rng(0).random((320, 480))
    heat = window(array, mode="heat")
    expected = array.reshape(160, 2, 160, 3).mean((1, 3))
    np.testing.assert_allclose(np.frombuffer(heat.pixels).reshape(heat.size), expected)


def test_images():
    photos = np.random.default_rng(0).integers(256, size=(2, 9, 8, 3), dtype=np.uint8)
    assert modes(photos)[0] == "image"
    shown = window(photos, mode="image", roles=[1, "rows", "columns", "channels"])
    assert (np.frombuffer(shown.pixels, np.uint8).reshape(9, 8, 4)[..., :3] == photos[1]).all()
    assert window(np.zeros((5, 784)), mode="image").size == (28, 28)


def test_values_act_as_arrays_and_have_stable_text():
    value = Value("y:0", np.array([[1.5, 2]], np.float32))
    assert repr(value) == "<Value y:0 float32[1,2] = [[1.5, 2]]>"
    assert np.asarray(value, np.float64).tolist() == [[1.5, 2]]
    assert float(Value("loss", np.float32(2))) == 2
    assert (brief(np.int64(7)), brief(np.zeros((3, 3)))) == ("7", "float64[3,3]")
    with pytest.raises(tfnb.Error, match="operation"):
        np.asarray(Value("train", None))


def test_sparse_ragged_sliced_and_nested_values():
    def build():
        weights = tf.ones([3, 2])
        return {
            "sparse": tf.SparseTensor([[0, 1]], [5], [2, 2]),
            "ragged": tf.ragged.constant([[1], [2, 3]]),
            "slices": tf.gradients(tf.gather(weights, [1, 1]), weights)[0],
            "op": tf.no_op(),
        }

    got = run(build)
    assert np.asarray(Value("v", got["sparse"])).tolist() == [[0, 5], [0, 0]]
    assert np.asarray(Value("v", got["ragged"])).tolist() == [[1], [2, 3]]
    assert np.asarray(Value("v", got["slices"])).tolist() == [[0, 0], [2, 2], [0, 0]]
    assert repr(Value("v", got["ragged"])) == "<Value v ragged int32[2,?]>"
    html = Value("v", got)._repr_html_()
    assert ".row_splits" in html and ".dense_shape" in html and "no value" in html


@pytest.mark.parametrize(
    ("text", "dtype", "shape", "expected"),
    [
        ("1 2, 3", "float32", (None, 3), [[1, 2, 3]]),
        ("1 2; 3 4", "int32", None, [[1, 2], [3, 4]]),
        ("1\t2\r\n3\t4\r\n", "int32", (2, 2), [[1, 2], [3, 4]]),
        ("[[1. 2.]\n [3. 4.]]", "float64", (None, 2), [[1, 2], [3, 4]]),
        ("[1, 2], [3, 4]", "int8", None, [[1, 2], [3, 4]]),
        ("7", "uint8", (None, 2), [[7, 7]]),
        ("9007199254740993", "int64", (), 2**53 + 1),
        ("-inf 1e3", "bfloat16", (2,), [-np.inf, 1000]),
        ("True, FALSE", "bool", (None,), [True, False]),
        ("1+2j", "complex64", (), 1 + 2j),
        ("hello, [world]", "string", (), b"hello, [world]"),
        (r"""["a b", 'é\n', b'\xff']""", "string", (None,), [b"a b", "é\n".encode(), b"\xff"]),
        ("[]", "float32", (None,), []),
    ],
)
def test_typed_feeds(text, dtype, shape, expected):
    array = feeds.parse(text, Output(dtype, shape))
    assert array.tolist() == expected
    assert tf.as_dtype(array.dtype).name == dtype


@pytest.mark.parametrize(
    ("text", "dtype", "shape", "message"),
    [
        ("1+1", "float32", (), "not a value"),
        ("print('ran')", "float32", None, "not a value"),
        ("1.5", "int32", (), "not a value"),
        ("300", "uint8", (), "not a value"),
        ("1e999999999", "int64", (), "not a value"),
        ("1e60", "float32", (), "not a value"),
        ("[[1], [2, 3]]", "int32", None, "differ in length"),
        ("[1, [2, 3]]", "int32", None, "unevenly"),
        ("[" * 5000, "int32", None, "do not match"),
        ("1 2 3", "float32", (None, 2), r"\[3\] does not fit float32\[\?,2\]"),
        ("", "float32", (), "Type a value"),
        ("1", "resource", (), "cannot be made"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_bad_feeds_are_refused(text, dtype, shape, message):
    with pytest.raises(tfnb.Error, match=message):
        feeds.parse(text, Output(dtype, shape))


def test_generated_feeds_fit_and_leave_the_users_random_stream_alone():
    before = np.random.get_state()[1].copy()
    wanted = Output("float32", (None, 3))
    assert feeds.generate("zeros", wanted).tolist() == [[0, 0, 0]]
    assert len(np.unique(feeds.generate("random", wanted, "4, 3"))) == 12
    assert feeds.generate("random", Output("string", ())).dtype == object
    assert (np.random.get_state()[1] == before).all()
    with pytest.raises(tfnb.Error, match="at most"):
        feeds.generate("zeros", wanted, "99999999999, 3")


def test_only_variables_that_fit_are_offered():
    names = {"batch": np.zeros((5, 3)), "rows": [[1, 2, 3]], "wide": np.zeros((5, 4)), "np": np}
    names |= {"words": [["a", "b", "c"]], "_": np.zeros((1, 3)), "eager": tf.ones([2, 3])}
    assert list(feeds.candidates(names, Output("float32", (None, 3)))) == ["batch", "rows", "eager"]


def test_an_example_is_offered_as_a_batch_of_one():
    names = {"photo": np.ones((4, 4)), "text": "hello", "number": 3}
    wanted, words = Output("float32", (None, 4, 4)), Output("string", (None,))
    assert feeds.candidates(names, wanted) == {"photo": "float64[4,4], as a batch of one"}
    assert feeds.batched(names["photo"], wanted).shape == (1, 4, 4)
    assert feeds.batched("hello", words) == ["hello"] and list(feeds.candidates(names, words))
    assert feeds.candidates(names, Output("float32", (8, 4, 4))) == {}


def tiles_of(array, meaning=""):
    assert modes(array, meaning)[0] == "grid"
    grid = window(array, mode="grid", meaning=meaning)
    return np.frombuffer(grid.pixels).reshape(grid.tiles[0], *grid.size, grid.depth).squeeze()


@pytest.mark.parametrize(
    ("shape", "wanted"),
    [
        ((1, 24, 24, 144), lambda maps: maps[0].transpose(2, 0, 1)),
        ((1, 25, 5, 64), lambda maps: maps[0].transpose(2, 0, 1)),
        ((3, 3, 3, 32), lambda filters: filters.transpose(3, 0, 1, 2)),
        ((3, 3, 16, 8), lambda filters: filters[:, :, 0].transpose(2, 0, 1)),
        ((3, 3, 96, 1), lambda filters: filters[..., 0].transpose(2, 0, 1)),
        ((2, 4, 10, 10), lambda heads: heads[0]),
    ],
)
def test_maps_filters_and_heads_open_as_grids(shape, wanted):
    array = np.random.default_rng(0).random(shape)
    np.testing.assert_array_equal(tiles_of(array), wanted(array))


def test_the_graph_tells_apart_what_the_shape_cannot(s):
    with s.cell("model"):
        x, kernel = tf.compat.v1.placeholder(tf.float32, [8] * 4), tf.Variable(tf.ones([8] * 4))
        maps = tf.nn.softmax(2 * tf.nn.conv2d(x, kernel, 1, "SAME"))
        first = tf.nn.relu(tf.nn.conv2d(x, kernel, 1, "SAME", data_format="NCHW"))
        heads = tf.nn.softmax(tf.einsum("btnh,bsnh->bnts", x, x) / 3)
    array = np.random.default_rng(0).random([8] * 4)
    wanted = [
        (maps, array[0].transpose(2, 0, 1)),
        (kernel, array[:, :, 0].transpose(2, 0, 1)),
        *[(first, array[0]), (heads, array[0])],
    ]
    for tensor, tiles in wanted:
        meaning = meaning_of(s._core.snapshot(), Ref.parse(s._core.lookup.full_name(tensor)))
        np.testing.assert_array_equal(tiles_of(array, meaning), tiles)


def test_a_large_grid_is_paged_and_keeps_its_one_nan():
    array = np.zeros((1, 112, 112, 200), np.float32)
    array[0, 57, 3, 150] = np.nan
    first, second = (window(array, mode="grid", start=(at, 0)) for at in (0, 144))
    assert (first.tiles[:2], second.tiles[:2]) == ((144, 200), (56, 200))
    assert len(first.pixels) <= 800_000
    assert np.isnan(np.frombuffer(second.pixels).reshape(56, -1)).sum(1).nonzero() == ([6],)


def test_a_weak_channel_is_scaled_to_its_data():
    shown = window(np.linspace(0, 0.0065, 64).reshape(8, 8), mode="image")
    assert shown.pixels[-4:] == b"\xff" * 4 and "white is 0.0065" in shown.note


def test_a_fetched_tensor_shows_its_maps_as_pictures():
    maps = Value("maps", np.random.default_rng(0).random((2, 10, 10, 40)))._repr_html_()
    assert maps.count("<img") == 16 and "at [0, :, :, i] for i from 0 to 15, of 40" in maps
    assert Value("image", np.ones((1, 12, 12, 1)))._repr_html_().count("<img") == 1
    assert "<table" in Value("small", np.ones((2, 3, 4)))._repr_html_()
