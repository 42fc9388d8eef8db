"""What can be wrong with the guard that keeps pip from replacing a build."""

from typing import Literal

GuardFault = Literal["damaged", "other-release", "outdated", "wrong-path", "duplicate-setting", "stale-pin"]
"""All but the first two concern the constraint files of gpudoctor 0.1.0. `outdated` means that they still work."""
