import pytest
import tensorflow as tf

import tfnb


@pytest.fixture
def s():
    with tfnb.Session(cpus=3) as session:
        yield session


@pytest.fixture(params=["v1", "v2"])
def control_flow(request):
    if request.param == "v1":
        tf.compat.v1.disable_control_flow_v2()
    yield request.param
    tf.compat.v1.enable_control_flow_v2()
