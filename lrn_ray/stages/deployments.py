"""Ray Serve: one gateway that checks and queues requests, before replicas of the model that scale with the load.

`serve run` and KubeRay import `lrn_ray.stages.deployments:application`.
"""

import asyncio
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import ray
from ray import serve
from ray.experimental import internal_kv
from ray.serve.handle import DeploymentHandle

from lrn_ray.config import Config, Thresholds, validated
from lrn_ray.errors import InputError
from lrn_ray.files import fingerprint
from lrn_ray.inputs import Request
from lrn_ray.loading import long_lived
from lrn_ray.model.description import Description, find_model, portable_name
from lrn_ray.records import weight
from lrn_ray.service.answering import Answer, answer_each
from lrn_ray.service.app import build_app
from lrn_ray.service.bodies import ThresholdChange
from lrn_ray.service.guard import KEY_VARIABLE, key_digest
from lrn_ray.stages.cluster import Pool
from lrn_ray.storage import locate
from lrn_ray.taxonomy import Taxonomy

_QUIET = {"enable_access_log": False}
_HEALTH_SECONDS = 3
# A lost replica is noticed within this, and replaced.
_CHECK_SECONDS = 2


def application(arguments: dict[str, Any]) -> serve.Application:
    """`arguments` are `model`, perhaps `labels` (a file, a list or a mapping), and settings as in a recipe."""
    settings = dict(arguments)
    if "model" not in settings:
        raise InputError("the application needs a `model` argument")
    model, labels = settings.pop("model"), settings.pop("labels", None)
    if labels is not None:
        labels = Taxonomy.read(locate(labels)) if isinstance(labels, str) else Taxonomy.of(labels)
    # The deployment file reserves each replica's cores or share of a GPU.
    return bind(model, labels, Config().updated(settings), Pool(1, 1, 0))


def bind(model: str, labels: Taxonomy | None, config: Config, replica: Pool) -> serve.Application:
    model, limits = portable_name(model), config.serve
    capacity = limits.queue_mentions * limits.max_replicas
    typer = serve.deployment(
        Typer,
        ray_actor_options={"num_cpus": replica.cpus, "num_gpus": replica.gpus},
        autoscaling_config={
            "min_replicas": limits.min_replicas,
            "max_replicas": limits.max_replicas,
            "target_ongoing_requests": max(1, limits.batch_mentions // 4),
            "upscale_delay_s": 10,
        },
        # Above the gateway's own bound, so that a health check gets past a full queue.
        max_ongoing_requests=2 * capacity,
        max_constructor_retry_count=1,
        health_check_period_s=_CHECK_SECONDS,
        logging_config=_QUIET,
    )
    gateway = serve.deployment(
        Gateway,
        ray_actor_options={"num_cpus": 0},
        max_ongoing_requests=capacity + 256,
        max_queued_requests=256,
        backpressure_config={"status_code": 429, "retry_after_s": 1},
        health_check_period_s=_CHECK_SECONDS,
        logging_config=_QUIET,
    )
    description, digest = Description.load(find_model(model)), key_digest(os.environ.get(KEY_VARIABLE))
    return gateway.bind(typer.bind(model, config), description, labels, config, digest)


class Typer:
    @long_lived()
    def __init__(self, model: str, config: Config) -> None:
        import torch

        from lrn_ray.predictor import EntityTyper

        _listen_at_own_address()
        reserved = ray.get_runtime_context().get_assigned_resources()
        pool = Pool(1, reserved.get("CPU", 1), reserved.get("GPU", 0))
        self._thread = ThreadPoolExecutor(1, initializer=torch.set_num_threads, initargs=(pool.threads,))
        self._batch_mentions = config.serve.batch_mentions

        def load() -> EntityTyper:
            typer = EntityTyper(find_model(model), pool.compute(config.compute), config.mentions)
            typer.predict("[[This]] loads the masked LM.")
            return typer

        self._typer = self._thread.submit(load).result()
        self._waiting: list[tuple[Request, asyncio.Future[Answer]]] = []
        self._worker: asyncio.Task[None] | None = None

    async def answer(self, request: Request) -> Answer:
        """A request that finds the model idle starts at once. Those that come meanwhile form the next batch."""
        answer = asyncio.get_running_loop().create_future()
        self._waiting.append((request, answer))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await answer

    async def ping(self) -> bool:
        return True

    async def _work(self) -> None:
        while batch := self._next_batch():
            requests = [request for request, _ in batch]
            answers = await asyncio.wrap_future(self._thread.submit(answer_each, self._typer, requests))
            for (_, promised), answer in zip(batch, answers, strict=True):
                if not promised.cancelled():
                    promised.set_result(answer)

    def _next_batch(self) -> Sequence[tuple[Request, asyncio.Future[Answer]]]:
        """In order of arrival, without those whose client has left. The predictor sorts a batch by length."""
        waiting = [entry for entry in self._waiting if not entry[1].cancelled()]
        count = mentions = 0
        while count < len(waiting) and mentions < self._batch_mentions:
            mentions += sum(map(weight, waiting[count][0].rows))
            count += 1
        self._waiting = waiting[count:]
        return waiting[:count]


@serve.ingress()
class Gateway:
    def __init__(
        self,
        typer: DeploymentHandle,
        description: Description,
        labels: Taxonomy | None,
        config: Config,
        digest: str | None,
    ) -> None:
        _listen_at_own_address()
        self._typer, self._description = typer, description
        self._app = build_app(self, description, labels, config.serve, digest)
        # Each deployment of the application has its own, and a restarted gateway finds it again.
        self._deployment = serve.get_replica_context().app_name + str(ray.get_runtime_context().get_job_id())
        self.reconfigure({})

    def __serve_build_asgi_app__(self) -> Any:
        return self._app

    def reconfigure(self, user_config: dict[str, Any]) -> None:
        """Serve calls this with the deployment file's thresholds, when they change and after a restart."""
        tuned = self._description.decider
        self._key = f"lrn-ray/{fingerprint([self._deployment, tuned.model_dump(), user_config])}"
        kept = internal_kv._internal_kv_get(self._key)
        given = validated(ThresholdChange, user_config, "user_config").applied_to(tuned.thresholds)
        self.thresholds = Thresholds.model_validate_json(kept) if kept else given

    def keep_thresholds(self, thresholds: Thresholds) -> None:
        internal_kv._internal_kv_put(self._key, thresholds.model_dump_json())
        self.thresholds = thresholds

    async def answer(self, request: Request) -> Answer:
        try:
            return await self._typer.answer.remote(request)
        except (ray.exceptions.RayActorError, serve.exceptions.RayServeException) as error:
            raise ConnectionError from error

    async def is_ready(self) -> bool:
        ping = self._typer.ping.remote()
        try:
            return await asyncio.wait_for(ping, _HEALTH_SECONDS)
        except (TimeoutError, ray.exceptions.RayActorError, serve.exceptions.RayServeException):
            ping.cancel()
            return False


def _listen_at_own_address() -> None:
    """Once built, each replica opens a gRPC port on every interface, and Serve has no setting for that."""
    from ray._common.network_utils import build_address
    from ray._common.tls_utils import add_port_to_grpc_server
    from ray.serve._private import replica

    address = build_address(ray.util.get_node_ip_address(), 0)
    replica.add_port_to_grpc_server = lambda server, _: add_port_to_grpc_server(server, address)
