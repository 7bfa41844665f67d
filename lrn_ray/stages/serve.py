"""`lrn serve`: the application on a private Ray, or on a cluster, until it is interrupted."""

import os
import re
import socket
import threading
from contextlib import suppress

from lrn_ray.config import Config
from lrn_ray.errors import InputError
from lrn_ray.hub import finder_files, local_files, pin_attributes
from lrn_ray.model.description import Description, find_model, portable_name
from lrn_ray.service.guard import KEY_VARIABLE, is_loopback, key_digest
from lrn_ray.stages.cluster import Cluster
from lrn_ray.storage import locate
from lrn_ray.taxonomy import Taxonomy
from lrn_ray.terminal import console

_NAME = "lrn"


def serve_until_stopped(
    model: str, labels: Taxonomy | None, config: Config, host: str, port: int, address: str | None
) -> None:
    if not is_loopback(host) and not key_digest(os.environ.get(KEY_VARIABLE)):
        raise InputError(f"--host {host} lets other machines in; set a key in {KEY_VARIABLE} first")
    port = _free_port(host, port)
    model = portable_name(model)
    attributes = pin_attributes(Description.load(find_model(model)).attributes)
    with suppress(KeyboardInterrupt), Cluster(address) as cluster:
        cluster.start()
        from ray import serve

        from lrn_ray.stages.deployments import bind

        local_models = local_files(attributes) | finder_files(config.mentions)
        cluster.require_visible([], [locate(model), *local_models.values()])
        replica = cluster.pool(config.compute, config.serve.max_replicas, 1, config.serve.max_replicas)
        serve.start("HeadOnly", http_options={"host": host, "port": port}, logging_config={"enable_access_log": False})
        try:
            try:
                serve.run(bind(model, labels, config, replica), name=_NAME)
            except RuntimeError as error:
                # Serve passes on a replica's fault as the text of its traceback.
                causes = re.findall(r"lrn_ray\.errors\.InputError: (.+)", str(error))
                raise (InputError(causes[-1]) if causes else error) from None
            console.print(f"Serving at http://{f'[{host}]' if ':' in host else host}:{port}/ until Ctrl-C")
            threading.Event().wait()
        finally:
            if address:  # a private Ray ends with the command
                serve.delete(_NAME)


def _free_port(host: str, port: int) -> int:
    try:
        with socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        raise InputError(f"cannot listen at {host}:{port}: {os.strerror(error.errno or 0)}") from None
