"""Who is asking."""

from typing import get_args

from msgspec import Struct

from dashboard.model.errors import Forbidden
from dashboard.model.settings import UserRole

_ROLES = get_args(UserRole)


class User(Struct, frozen=True):
    name: str
    role: UserRole

    def has(self, role: UserRole) -> bool:
        return _ROLES.index(self.role) >= _ROLES.index(role)

    def require(self, role: UserRole) -> None:
        if not self.has(role):
            raise Forbidden("role", f"This needs the {role} role; {self.name} is a {self.role}.")
