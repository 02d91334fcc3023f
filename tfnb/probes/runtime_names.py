"""From the names that the runtime uses to those that a reader knows."""

from collections.abc import Collection

import tensorflow as tf

SENDS = ("_Send", "_HostSend")
RECEIVES = ("_Recv", "_HostRecv")


def owner(name: str, names: Collection[str]) -> str | None:
    """The node that a runtime node is, or was made from by inlining or lowering."""
    name = name.removeprefix("Func/") if name not in names else name
    while name and name not in names:
        name = name.rpartition("/")[0]
    return name or None


def short_device(device: str) -> str:
    """``CPU:1``, or ``ps:0/CPU:0`` in a cluster."""
    spec = tf.DeviceSpec.from_string(device)
    task = "" if spec.task is None else f":{spec.task}"
    index = "" if spec.device_index is None else f":{spec.device_index}"
    job = "" if spec.job == "localhost" else (spec.job or ("task" if task else "")) + task
    return "/".join(filter(None, [job, (spec.device_type or "") + index]))
