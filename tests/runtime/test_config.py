import pytest
import tensorflow as tf

import tfnb
from tfnb.runtime.config import Settings

Config = tf.compat.v1.ConfigProto
pytestmark = pytest.mark.filterwarnings("ignore:.*cannot fully hold")


@pytest.mark.parametrize(
    "arguments",
    [
        *({"cpus": cpus} for cpus in (0, 1.5, True, "2", 10**6)),
        *({"threads": threads} for threads in ("main", 4, "private:0", "caller:2", "shared:99999")),
        {"target": "localhost:2222"},
        {"target": "grpc://localhost:2222", "threads": "caller"},
        {"config": {"allow_soft_placement": True}},
        {"cpus": 2, "config": Config(device_count={"CPU": 3})},
        {"threads": "shared", "config": Config(inter_op_parallelism_threads=2)},
    ],
)
def test_bad_settings_are_refused(arguments):
    with pytest.raises(tfnb.Error):
        Settings(**arguments)


def test_the_users_config_is_merged_and_left_alone():
    given = Config(allow_soft_placement=True)
    settings = Settings(cpus=2, config=given)
    settings.proto().Clear()
    proto = settings.proto()
    assert proto.allow_soft_placement and proto.device_count["CPU"] == 2
    assert proto.gpu_options.allow_growth and proto.graph_options.place_pruned_graph
    assert given == Config(allow_soft_placement=True)


def test_a_shared_pool_has_one_size():
    Settings(threads="shared:3@sized")
    assert Settings(threads="shared@sized").proto().session_inter_op_thread_pool[0].num_threads == 3
    with pytest.raises(tfnb.Error, match="already has 3 threads"):
        Settings(threads="shared:2@sized")


def test_caller_mode_on_several_devices_says_so():
    with pytest.warns(tfnb.Notice, match="only for a run on one device"):
        Settings(cpus=2, threads="caller")


def test_only_a_remote_session_reconnects(s):
    with pytest.raises(tfnb.Error, match="local"):
        s.reconnect()
