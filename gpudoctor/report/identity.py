"""Who and where the user is: the words that a report must not hold."""

import contextlib
import os
import socket
import sys
from pathlib import Path

from gpudoctor.model.record import Record
from gpudoctor.text import environment_secrets

_USER_VARIABLES = ("LOGNAME", "USER", "USERNAME", "SUDO_USER")
_HOST_VARIABLES = (
    "HOSTNAME", "COMPUTERNAME", "USERDOMAIN", "USERDNSDOMAIN",
    "SLURMD_NODENAME", "SLURM_CLUSTER_NAME", "SLURM_SUBMIT_HOST", "MASTER_ADDR",
)  # fmt: skip


class Identity(Record):
    """The names of a user and a computer, and the user's secrets."""

    user: str = ""
    host: str = ""
    home: str = ""
    other_users: tuple[str, ...] = ()
    """The full name and its parts, and the user behind sudo."""
    other_hosts: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()
    """The values of the variables that are named like passwords."""
    public: bool = False
    """The user wants names and paths shown. Credentials are still removed."""

    @classmethod
    def current(cls, public: bool = False) -> "Identity":
        """Return the identity of the user who runs this process."""
        users = _account_names() + _values_of(_USER_VARIABLES)
        user, *other_users = users or [""]
        home = ""
        with contextlib.suppress(RuntimeError):
            home = str(Path.home())
        return cls(
            user=user,
            host=socket.gethostname(),
            home=home,
            other_users=tuple(other_users),
            other_hosts=tuple(_values_of(_HOST_VARIABLES)),
            secrets=environment_secrets(os.environ),
            public=public,
        )


def _account_names() -> list[str]:
    """Return the login name, the full name and its longer parts."""
    names = []
    if sys.platform != "win32":
        import pwd

        with contextlib.suppress(KeyError):  # a container's user may have no name
            account = pwd.getpwuid(os.getuid())
            full_name = account.pw_gecos.partition(",")[0]
            names += [account.pw_name, full_name]
            names += [part for part in full_name.split() if len(part) > 3]
    return names


def _values_of(variables: tuple[str, ...]) -> list[str]:
    return [os.environ[name] for name in variables if os.environ.get(name)]
