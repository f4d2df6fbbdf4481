"""What a profile asks of its clients' tokens."""

from emcp_bus.config.base import format_duration
from emcp_bus.config.profiles import Profile


def token_problem(profile: Profile, lifetime: float, is_bound: bool) -> str | None:
    """Why the profile does not accept such a token, valid though it is."""
    if lifetime > profile.max_token_lifetime:
        longest = format_duration(profile.max_token_lifetime)
        return f"the token lives longer than this client's max_token_lifetime of {longest}"
    if profile.credential_policy.sender_constrained and not is_bound:
        return "this client needs a token that is bound to a key with DPoP"
    return None
