"""The address that `ray job submit` calls unless told otherwise."""

from rldoctor.plugin import Endpoint, Origin, Service, Value

CALLS = (
    Endpoint(
        Value("http://127.0.0.1:8265", Origin("Ray's job address", default=True)), Service.RAY_DASHBOARD, guess=True
    ),
)
