"""The console's cookies, and the form token that goes with a session."""

from fastapi import Request, Response

from emcp_bus.admin.dependencies import plane_of


def base_url(request: Request) -> str:
    return (plane_of(request).bus.admin_url or str(request.base_url)).rstrip("/")


class Cookie:
    """Out of scripts' reach, not sent with other sites' forms, and gone when the browser closes."""

    def __init__(self, purpose: str) -> None:
        self._purpose = purpose

    def read(self, request: Request) -> str | None:
        return request.cookies.get(self._name(request))

    def write(self, request: Request, response: Response, value: str | None) -> None:
        response.set_cookie(
            self._name(request),
            value or "",
            max_age=None if value else 0,
            secure=_is_secure(request),
            httponly=True,
            samesite="lax",
        )

    def _name(self, request: Request) -> str:
        if _is_secure(request):
            return f"__Host-emcp-{self._purpose}"
        # Browsers share cookies between ports, and one machine may run several buses.
        return f"emcp-{self._purpose}-{plane_of(request).store.keyring.current.id}"


SESSION = Cookie("session")
ATTEMPT = Cookie("sign-in")


def form_token(request: Request) -> str:
    secret = SESSION.read(request) or ""
    return plane_of(request).store.keyring.digest("console form", secret.encode())


def _is_secure(request: Request) -> bool:
    return base_url(request).startswith("https:")
