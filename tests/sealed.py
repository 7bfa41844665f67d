"""A network namespace for the calling thread and all that it starts, with a watch on listeners and packets.

The namespace gets an interface with a LAN address and a default route, as a laptop has. The other end of the
link is in the same namespace, so nothing can leave the machine, whatever runs in it.
"""

import ctypes
import os
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

GATEWAY = "192.0.2.1"
NEW_NETWORK = 0x40000000
CAN_SEAL = all(map(shutil.which, ("unshare", "ip"))) and not subprocess.run(["unshare", "--net", "true"]).returncode
needs_namespace = pytest.mark.skipif(not CAN_SEAL, reason="needs root, Linux network namespaces and iproute2")


@contextmanager
def loopback_only():
    libc = ctypes.CDLL(None)
    with Path("/proc/thread-self/ns/net").open() as outside:
        assert libc.unshare(NEW_NETWORK) == 0
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield
        finally:
            assert libc.setns(outside.fileno(), NEW_NETWORK) == 0


@contextmanager
def staying_on_loopback():
    """Fails if anything in the block listens beyond loopback or sends a packet out. Without root it checks nothing."""
    if not CAN_SEAL:
        yield
        return
    with loopback_only():
        ipv6 = Path("/proc/sys/net/ipv6/conf/default/disable_ipv6")
        if ipv6.exists():
            ipv6.write_text("1")  # or the kernel's own neighbour discovery would be counted
        for step in (
            "link add lan type veth peer name nowhere",
            "address add 192.0.2.2/24 dev lan",
            "link set lan up",
            "link set nowhere up",
            f"neighbour add {GATEWAY} lladdr 02:00:00:00:00:01 dev lan",
            f"route add default via {GATEWAY}",
        ):
            subprocess.run(["ip", *step.split()], check=True)
        seen, done = set(), threading.Event()

        def watch():
            while not done.wait(0.1):
                seen.update(listeners())

        threading.Thread(target=watch).start()
        try:
            yield
        finally:
            done.set()
        assert seen and seen <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
        assert packets_sent() == 0
        with socket.socket(type=socket.SOCK_DGRAM) as control:
            control.sendto(b"does the counter count?", (GATEWAY, 9))
        assert packets_sent() == 1


def table(name):
    path = Path("/proc/thread-self/net", name)
    return [line.split() for line in path.read_text().splitlines()] if path.exists() else []


def packets_sent():
    return next(int(row[10]) for row in table("dev") if row[0] == "lan:")


def listeners():
    return {address(row[1].partition(":")[0]) for row in table("tcp") + table("tcp6") if row[3] == "0A"}


def address(kernel_hex):
    words = [
        int(kernel_hex[start : start + 8], 16).to_bytes(4, sys.byteorder) for start in range(0, len(kernel_hex), 8)
    ]
    return socket.inet_ntop(socket.AF_INET if len(words) == 1 else socket.AF_INET6, b"".join(words))


def private_ray(home):
    """The environment for a Ray that a test starts itself. Such a test is marked `needs_namespace`."""
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return os.environ | {
        "HOME": str(home),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
        "RAY_enable_metrics_collection": "0",
        "GLOO_SOCKET_IFNAME": "lo",
    }
