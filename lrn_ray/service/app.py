"""The routes."""

import json
from importlib.metadata import version
from importlib.resources import files
from typing import Any, Protocol

import prometheus_client as prometheus
from fastapi import Depends, FastAPI, HTTPException, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from fastapi.security import HTTPBearer

from lrn_ray.config import ServeConfig, Thresholds
from lrn_ray.errors import InputError
from lrn_ray.inputs import Options, Request
from lrn_ray.model.description import Description
from lrn_ray.records import weight
from lrn_ray.service.answering import Answer
from lrn_ray.service.bodies import Fault, ModelInformation, ThresholdChange, TypesRequest, TypesResponse
from lrn_ray.service.guard import Guard
from lrn_ray.service.metrics import Metrics, Observe
from lrn_ray.taxonomy import Taxonomy

RETRY_AFTER = {"Retry-After": "1"}
_PAGE_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; connect-src 'self'; img-src data:; "
    "frame-ancestors 'none'; form-action 'none'"
)
_CAUSES = {
    400: "The body cannot be parsed",
    401: "The key is missing or wrong",
    403: "The server has no key, and was not reached at a loopback address",
    413: "The body is too large",
    422: "The request is invalid, or over a limit",
    429: "The queue is full; see Retry-After",
    503: "The model is restarting; see Retry-After",
}
# Words in pydantic's paths that name a branch of a union, and not a field.
_BRANCHES = {"body", "MentionBody", "str", "int", "list[str]", "dict[str,list[str]]"}


class Backend(Protocol):
    thresholds: Thresholds

    async def answer(self, request: Request) -> Answer:
        """Raises `ConnectionError` if the model went away."""

    async def is_ready(self) -> bool: ...

    def keep_thresholds(self, thresholds: Thresholds) -> None: ...


def build_app(
    backend: Backend, description: Description, labels: Taxonomy | None, limits: ServeConfig, digest: str | None
) -> FastAPI:
    # Declared for the OpenAPI document. `Guard` enforces it, before any body is read.
    keyed = [Depends(HTTPBearer(auto_error=False))] if digest else []
    app = FastAPI(title="lrn-ray", version=version("lrn-ray"), redoc_url=None, responses=_faults(401, 403))
    metrics, page = Metrics(), files(__package__).joinpath("page.html").read_text("utf-8")
    app.add_middleware(Guard, digest, limits.max_body_bytes)
    app.add_middleware(Observe, metrics)
    app.add_exception_handler(RequestValidationError, _name_the_faults)
    queued, capacity = 0, limits.queue_mentions * limits.max_replicas

    @app.post("/v1/types", response_model=TypesResponse, responses=_faults(400, 413, 422, 429, 503), dependencies=keyed)
    async def type_mentions(body: TypesRequest) -> Response:
        """One result a mention, in order."""
        nonlocal queued
        try:
            request = body.checked(limits, Options(labels, thresholds=backend.thresholds))
        except InputError as error:
            raise HTTPException(422, str(error)) from None
        # A new set of labels takes about a mention's work for each 16 names.
        work = max(1, sum(map(weight, request.rows))) + len(body.labels or ()) // 16
        if queued and queued + work > capacity:
            raise HTTPException(429, f"the queue of {capacity:,} mentions is full (serve.queue_mentions)", RETRY_AFTER)
        queued += work
        metrics.queued.set(queued)
        try:
            answer = await backend.answer(request)
        except ConnectionError:
            raise HTTPException(503, "the model is restarting", RETRY_AFTER) from None
        finally:
            queued -= work
            metrics.queued.set(queued)
        metrics.mentions.inc(answer.mentions)
        return Response(answer.body, answer.status, media_type="application/json")

    @app.get("/v1/model", dependencies=keyed)
    async def model_information() -> ModelInformation:
        return ModelInformation(
            version=app.version,
            encoder=description.model.encoder,
            masked_lm=description.attributes.masked_lm if description.attributes.templates else None,
            labels=len((labels or description.labels).names),
            dev_f1=description.dev_f1,
            thresholds=backend.thresholds,
            limits={name: value for name, value in limits if "replicas" not in name},
        )

    @app.put("/v1/thresholds", responses=_faults(400, 413, 422), dependencies=keyed)
    async def change_thresholds(change: ThresholdChange) -> Thresholds:
        """For all later requests, until the service is stopped. The model folder is not changed."""
        backend.keep_thresholds(change.applied_to(backend.thresholds))
        return backend.thresholds

    @app.get("/healthz", responses=_faults(503))
    async def health() -> dict[str, str]:
        """Whether a replica of the model answers."""
        if not await backend.is_ready():
            raise HTTPException(503, "the model is restarting", RETRY_AFTER)
        return {"status": "ok"}

    @app.get("/metrics", include_in_schema=False)
    async def prometheus_metrics() -> Response:
        return Response(prometheus.generate_latest(metrics.registry), media_type=prometheus.CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def try_it() -> HTMLResponse:
        return HTMLResponse(page, headers={"Content-Security-Policy": _PAGE_POLICY})

    return app


def _faults(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Fault, "description": _CAUSES[status]} for status in statuses}


async def _name_the_faults(_: Any, error: Any) -> Response:
    """FastAPI's own answer repeats the input, and fails if that is not valid Unicode."""
    faults = []
    for fault in error.errors()[:3]:
        place = ".".join(str(part)[:40] for part in fault["loc"] if part not in _BRANCHES) or "the body"
        unparsed = isinstance(fault.get("input"), bytes)
        faults.append(f"{place}: {'send JSON, with Content-Type: application/json' if unparsed else fault['msg']}")
    return Response(json.dumps({"detail": "; ".join(faults)}), 422, media_type="application/json")
