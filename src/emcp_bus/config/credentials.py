"""The part of a backend's file that says how the bus proves itself to it."""

import io
import os
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from emcp_bus.config.base import HTTP_TOKEN, Address, Model, Name
from emcp_bus.errors import BusError

HttpToken = Annotated[str, Field(pattern=f"^{HTTP_TOKEN}$")]

_MAX_SECRET = 32 * 1024

# The settings that mean something only in some modes.
_MODES_OF = {
    "service_account_token_env_var": "service_account",
    "service_account_token_file": "service_account",
    "client_credentials": "client_credentials",
    "token_exchange": "token_exchange",
    "list_as_bus": "token_exchange",
}


class SecretUnavailable(BusError):
    """The message names the variable or file, never its content."""


def read_secret(env_var: str | None, file: str | Path | None) -> str:
    """The secret as it is now, so that it can be rotated under a running process."""
    secret = (os.environ.get(env_var or "", "") if file is None else _read_file(file)).strip()
    if 0 < len(secret) <= _MAX_SECRET and secret.isascii() and secret.isprintable():
        return secret
    place = f"the variable {env_var}" if file is None else f"the file {file}"
    if not secret:
        raise SecretUnavailable(f"{place} is {'empty' if file else 'not set'}")
    raise SecretUnavailable(f"{place} must hold one line of printable ASCII, of at most 32 KiB")


def _read_file(file: str | Path) -> str:
    try:
        # On the way of each call, where a text file's buffers would cost more than the read.
        with io.FileIO(file) as source:
            return source.read(2 * _MAX_SECRET).decode("utf-8-sig")
    except OSError as error:
        raise SecretUnavailable(f"the file {file} cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SecretUnavailable(f"the file {file} is not UTF-8 text") from None


class OAuthClient(Model):
    token_url: Address
    client_id: Name
    client_secret_env_var: Name | None = None
    client_secret_file: Address | None = None
    client_auth: Literal["basic", "post"] = "basic"
    """Whether the secret travels in the Authorization header or in the form."""
    audience: Address | None = None
    resource: Address | None = None
    """RFC 8707, for providers that take it in place of `audience`."""
    scope: str | None = None
    ca_file: Address | None = None
    """The authority behind the token endpoint's TLS certificate, if it is a private one."""

    @model_validator(mode="after")
    def _names_one_secret(self) -> Self:
        if (self.client_secret_env_var is None) == (self.client_secret_file is None):
            raise ValueError("give one of client_secret_env_var and client_secret_file")
        return self


class Credentials(Model):
    credential_mode: Literal["none", "service_account", "client_credentials", "token_exchange"] = (
        "none"
    )
    credential_header: HttpToken = "Authorization"
    credential_scheme: HttpToken | Literal[""] | None = None
    """The word before the credential: by default `Bearer` in Authorization, and none elsewhere."""
    service_account_token_env_var: Name | None = None
    service_account_token_file: Address | None = None
    client_credentials: OAuthClient | None = None
    token_exchange: OAuthClient | None = None
    act_as: Literal["caller", "bus"] | None = None
    """Whose token is exchanged."""
    list_as_bus: bool = False
    """With `act_as: caller`, the bus may read the backend's definitions under its own name."""

    @model_validator(mode="after")
    def _fits_its_mode(self) -> Self:
        mode = self.credential_mode
        for setting, needed in _MODES_OF.items():
            if getattr(self, setting) and mode != needed:
                raise ValueError(f"{setting} has no effect without credential_mode: {needed}")
        if mode == "service_account" and (
            (self.service_account_token_env_var is None)
            == (self.service_account_token_file is None)
        ):
            raise ValueError(
                "credential_mode: service_account needs one of service_account_token_env_var "
                "and service_account_token_file"
            )
        if self.act_as == "caller" and mode != "token_exchange":
            raise ValueError("act_as: caller needs credential_mode: token_exchange")
        if mode == "token_exchange" and self.act_as is None:
            raise ValueError("credential_mode: token_exchange needs act_as: caller or act_as: bus")
        if mode in ("client_credentials", "token_exchange") and getattr(self, mode) is None:
            raise ValueError(
                f"credential_mode: {mode} needs {mode}: "
                "{token_url, client_id, client_secret_env_var}"
            )
        return self
