"""The service's Prometheus metrics."""

import time

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from starlette.types import ASGIApp, Message, Receive, Scope, Send


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        self.requests = Counter("lrn_requests", "Requests answered", ["route", "status"], registry=registry)
        self.seconds = Histogram("lrn_request_seconds", "Time to a request's answer", ["route"], registry=registry)
        self.mentions = Counter("lrn_mentions", "Mentions typed", registry=registry)
        self.queued = Gauge("lrn_queued_mentions", "Mentions waiting or being typed", registry=registry)


class Observe:
    """Counts and times each request by its route. A client's own paths would be unbounded labels."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()

        async def observe(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = getattr(scope.get("route"), "path", "other")
                self._metrics.requests.labels(route, message["status"]).inc()
                self._metrics.seconds.labels(route).observe(time.perf_counter() - started)
            await send(message)

        await self._app(scope, receive, observe)
