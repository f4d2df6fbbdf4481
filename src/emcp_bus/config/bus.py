"""bus.yaml."""

from typing import Annotated, Literal

from pydantic import ByteSize, Field

from emcp_bus.config.base import Address, Count, Duration, Expandable, Model
from emcp_bus.config.issuers import Issuer
from emcp_bus.config.operators import Operators

MIB = 1024 * 1024
POSTGRES_SCHEMES = ("postgresql", "postgres", "postgresql+psycopg")


class Opa(Model):
    url: Address
    decision: str = "emcp/decision"
    """The path of the document to query."""
    timeout: Duration = 1.0
    allow_plain_http: bool = False


class RequestLimits(Model):
    request_size: ByteSize = ByteSize(8 * MIB)
    request_memory: ByteSize = ByteSize(256 * MIB)
    """What the large requests in one worker may hold together; more get a 503."""
    result_size: ByteSize = ByteSize(32 * MIB)
    header_size: ByteSize = ByteSize(64 * 1024)
    header_timeout: Duration = 10.0
    body_timeout: Duration = 30.0
    json_depth: Annotated[Count, Field(le=190)] = 64
    in_flight: Count = 4096
    """Requests that one worker serves at once; more get a 503."""


class Webhook(Model):
    url: Address
    secret_env_var: str
    allow_plain_http: bool = False


class Approvals(Model):
    expires_after: Duration = 900.0
    max_pending: Count = 20
    """Per client."""
    webhook: Webhook | None = None


class Audit(Model):
    retention: Duration | None = None
    """Older events are pruned. By default all are kept."""
    feed: Address | None = None
    """A JSON Lines file that follows the log."""


class Tls(Model):
    cert_file: Address
    key_file: Address


class Bus(Model):
    environment: Annotated[Literal["dev", "ci", "production"], Expandable] = "production"
    public_url: Address | None = None
    """Where clients reach /mcp. Required in production."""
    admin_url: Address | None = None
    """Where people reach the console."""
    store: Address | None = None
    store_env_var: str | None = None
    issuers: Annotated[tuple[Issuer, ...], Field(min_length=1)]
    opa: Opa | None = None
    allowed_origins: tuple[Address, ...] = ()
    """Browser origins that may call /mcp, beside that of `public_url`."""
    limits: RequestLimits = RequestLimits()
    approvals: Approvals = Approvals()
    audit: Audit = Audit()
    definition_check_interval: Duration = 300.0
    tls: Tls | None = None
    operators: Operators | None = None
