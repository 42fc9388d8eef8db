#!/usr/bin/env python3
"""Runs a command on a simulated Linux GPU machine. It needs root; docs/testing.md says what it can show."""

import argparse
import ctypes
import hashlib
import os
import subprocess
import sys
from pathlib import Path

import machine_files
import tomllib
from file_tree import CACHE, HERE, RENDER_GID, VIDEO_GID

CLONE_NEWNS = 0x20000
CLONE_NEWUTS = 0x4000000
CLONE_NEWUSER = 0x10000000
CLONE_NEWNET = 0x40000000
MS_BIND = 0x1000
MS_REC = 0x4000
MS_PRIVATE = 0x40000
MNT_DETACH = 2

SHARED_WITH_HOST = {
    "var", "tmp", "root", "home", "proc", "dev/pts", "dev/shm", "sys/fs", "sys/kernel", "sys/devices/system",
}  # fmt: skip
OVERLAID = {"usr", "etc", "opt"}
"""These show the host's files, read-only, with the machine's on top."""

libc = ctypes.CDLL(None, use_errno=True)


def exit_on_error(result: int, action: str) -> None:
    if result:
        sys.exit(f"on_machine.py: {action}: {os.strerror(ctypes.get_errno())} (it needs root)")


def mount(source: object, target: object, kind: str = "", flags: int = 0, data: str = "") -> None:
    names = [str(source).encode(), str(target).encode(), kind.encode()]
    exit_on_error(libc.mount(*names, ctypes.c_ulong(flags), data.encode()), f"mount {target}")


def bind(source: Path, target: Path) -> None:
    if source.is_dir():
        target.mkdir(parents=True, exist_ok=True)
    mount(source, target, flags=MS_BIND | MS_REC)


def enter_machine(machine: dict) -> None:
    """Replace this process's view of the file system with the machine's. The host's is not changed."""
    working_directory = Path.cwd()
    mount("", "/", flags=MS_REC | MS_PRIVATE)
    mount("tmpfs", "/run", "tmpfs", data="mode=755")
    root = Path("/run/machine")
    root.mkdir()
    mount("tmpfs", root, "tmpfs", data="mode=755")
    machine_files.write(machine, root)
    libraries = sorted(str(path) for path in (root / "usr").rglob("*.so.1"))
    add_host_files(root, working_directory)

    os.chdir(root)
    exit_on_error(libc.pivot_root(b".", b"."), "pivot_root")
    exit_on_error(libc.umount2(b".", MNT_DETACH), "umount")
    os.chdir(working_directory)
    index_libraries(libraries)


def add_host_files(root: Path, working_directory: Path) -> None:
    """Mount the host's programs and the user's files among the machine's own."""
    shared = set(SHARED_WITH_HOST)
    for path in (working_directory, HERE):
        shared.update(path.parts[1:2])
    (root / "proc").rename(root / ".proc")
    for name in sorted(shared - OVERLAID):
        bind(Path("/", name), root / name)
    for name in OVERLAID:
        (root / name).mkdir(exist_ok=True)
        mount("overlay", root / name, "overlay", data=f"lowerdir={root / name}:/{name}")
    for name in ("driver", "version", "modules", "sys/kernel/osrelease"):
        if (root / "proc" / name).exists():
            bind(root / ".proc" / name, root / "proc" / name)
    mount("tmpfs", root / "var/cache/ldconfig", "tmpfs")  # ldconfig must not write to the host's
    for name in ("bin", "sbin", "lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")


def index_libraries(added: list[str]) -> None:
    """Give the machine its own ld.so.cache, built once for each set of added libraries."""
    hosts_cache = Path("/etc/ld.so.cache")
    key = hashlib.sha256(repr((added, hosts_cache.stat().st_mtime)).encode()).hexdigest()[:16]
    cache = CACHE / f"{key}.cache"
    if not cache.exists():
        partial = cache.with_suffix(f".{os.getpid()}")
        subprocess.run(["/sbin/ldconfig", "-X", "-i", "-C", partial], check=True, capture_output=True)
        partial.rename(cache)
    bind(cache, hosts_cache)


def become_user(groups: list[int]) -> None:
    """Continue in a child as uid 1000, who owns what root owns outside. The parent only waits for it."""
    read_request, write_request = os.pipe()
    read_answer, write_answer = os.pipe()
    child = os.fork()
    if child:
        os.read(read_request, 1)
        users = "1000 0 1\n0 1 1\n"
        Path(f"/proc/{child}/uid_map").write_text(users)
        same_groups = f"{VIDEO_GID} {VIDEO_GID} 1\n{RENDER_GID} {RENDER_GID} 1\n"
        Path(f"/proc/{child}/gid_map").write_text(users + same_groups)
        os.write(write_answer, b".")
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        os._exit(code if code >= 0 else 128 - code)
    exit_on_error(libc.unshare(CLONE_NEWUSER), "unshare")
    os.write(write_request, b".")
    os.read(read_answer, 1)
    os.setgroups(groups)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--file", type=Path, default=HERE / "machines.toml", help="another list of machines")
    parser.add_argument("--network", action="store_true", help="keep the host's network")
    parser.add_argument("machine", nargs="?", help="leave it out to list the machines")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    machines = tomllib.loads(arguments.file.read_text())
    if arguments.machine is None:
        for name, machine in machines.items():
            print(f"{name:26} {machine['title']}")
        return
    if arguments.machine not in machines:
        parser.error(
            f"there is no machine called {arguments.machine!r}; run this without arguments for a list"
        )
    if not arguments.command:
        parser.error("name a command to run on the machine")
    machine = machines[arguments.machine]

    exit_on_error(libc.unshare(CLONE_NEWNS | CLONE_NEWUTS), "unshare")
    libc.sethostname(b"simhost", len("simhost"))
    if not arguments.network:
        exit_on_error(libc.unshare(CLONE_NEWNET), "unshare")
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    enter_machine(machine)
    become_user([VIDEO_GID, RENDER_GID] if machine.get("render_group", True) else [])
    os.environ.update(machine_files.environment(machine))
    os.execvp(arguments.command[0], arguments.command)


if __name__ == "__main__":
    main()
