"""Run inside a new network namespace: watch a command's listeners and the packets that it tries to send out.

The namespace gets an interface with a LAN address and a default route, as a laptop has. The other end of the
link is in the same namespace, so nothing can leave the machine, whatever the command does.
"""

import json
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil

GATEWAY = "192.0.2.1"


def packets_sent():
    return psutil.net_io_counters(pernic=True)["lan"].packets_sent


def main(report, *command):
    ipv6 = Path("/proc/sys/net/ipv6/conf/default/disable_ipv6")
    if ipv6.exists():
        ipv6.write_text("1")  # or the kernel's own neighbour discovery would be counted
    for step in (
        "link set lo up",
        "link add lan type veth peer name nowhere",
        "address add 192.0.2.2/24 dev lan",
        "link set lan up",
        "link set nowhere up",
        f"neighbour add {GATEWAY} lladdr 02:00:00:00:00:01 dev lan",
        f"route add default via {GATEWAY}",
    ):
        subprocess.run(["ip", *step.split()], check=True)
    listeners = set()
    with subprocess.Popen(command) as process:
        while process.poll() is None:
            for table in ("tcp", "tcp6"):
                path = Path("/proc/net", table)
                rows = [line.split() for line in path.read_text().splitlines()[1:]] if path.exists() else []
                listeners |= {row[1].partition(":")[0] for row in rows if row[3] == "0A"}
            time.sleep(0.05)
    sent = packets_sent()
    with socket.socket(type=socket.SOCK_DGRAM) as control:
        control.sendto(b"does the counter count?", (GATEWAY, 9))
    Path(report).write_text(
        json.dumps({"listeners": sorted(map(address, listeners)), "sent": sent, "control": packets_sent() - sent})
    )
    return process.returncode


def address(kernel_hex):
    words = [
        int(kernel_hex[start : start + 8], 16).to_bytes(4, sys.byteorder) for start in range(0, len(kernel_hex), 8)
    ]
    return socket.inet_ntop(socket.AF_INET if len(words) == 1 else socket.AF_INET6, b"".join(words))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
